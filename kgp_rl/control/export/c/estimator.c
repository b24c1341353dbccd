/* From a step's readings to the belief: the history, and the estimate of the disturbance. */

static void fill_history(workspace *m, const double *now, const double *control) {
    for (int lag = 0; lag <= HISTORY; lag++) {
        copy(m->belief + lag * BLOCK, now, OBSERVED);
        copy(m->belief + lag * BLOCK + OBSERVED, control, ACTIONS);
    }
}

/* Find the constant control that would move the sensors least, by damped Gauss-Newton steps. */
static void find_steady_control(workspace *m, const double *now, double *control) {
    for (int iteration = 0; iteration < 3; iteration++) {
        double normal[ACTIONS * ACTIONS] = {0};
        double shift[ACTIONS] = {0};
        double trace = 0;
        fill_history(m, now, control);
        for (int o = 0; o < OUTPUTS; o++) {
            double change = mean(m, PROCESSES + o, m->belief, m->slopes);
            double gains[ACTIONS] = {0};
            for (int lag = 0; lag <= HISTORY; lag++) {
                add(gains, 1 / USUAL_CHANGE[o], m->slopes + lag * BLOCK + OBSERVED, ACTIONS);
            }
            for (int a = 0; a < ACTIONS; a++) add(normal + a * ACTIONS, gains[a], gains, ACTIONS);
            add(shift, change / USUAL_CHANGE[o], gains, ACTIONS);
            trace += dot(gains, gains, ACTIONS);
        }
        for (int a = 0; a < ACTIONS; a++) normal[a * ACTIONS + a] += 1e-4 * trace + 1e-300;
        if (!cholesky(normal, ACTIONS)) return;
        solve_lower(normal, ACTIONS, shift, 0, ACTIONS);
        solve_transposed(normal, ACTIONS, shift, ACTIONS);
        for (int a = 0; a < ACTIONS; a++) control[a] = clip(control[a] - shift[a], -1, 1);
    }
}

/* The plant is taken to be at rest. If the action is known, a disturbance must then cancel any
 * change that the model predicts. */
static void start_belief(workspace *m, const double *now) {
    double control[ACTIONS] = {0};
    if (m->has_sent) copy(control, m->sent, ACTIONS);
    else if (HISTORY) find_steady_control(m, now, control);
    fill_history(m, now, control);
    for (int o = 0; o < OUTPUTS; o++) {
        m->disturbance[o] = m->has_sent ? -mean(m, PROCESSES + o, m->belief, 0) : 0;
        m->variance[o] = INITIAL_WALK_STEPS * DRIFT_VARIANCE[o] + m->disturbance[o] * m->disturbance[o];
        m->bias[o] = 0;
        m->innovation[o] = 0;
        m->before[o] = output_value(now, o);
    }
    for (int j = 0; j < OBSERVED; j++) m->columns[j].outage = 0;
    m->has_belief = 1;
    m->guessed = HISTORY;
}

/* The Kalman filter's correction of one output's disturbance. */
static void correct_disturbance(workspace *m, int o, double innovation) {
    double noise = m->std[o] * m->std[o] + 1e-300;
    double innovation_std = sqrt(m->variance[o] + noise);

    /* Innovations that stay on one side show a new disturbance, which raises the variance. */
    double variance = m->variance[o];
    m->bias[o] = 0.9 * m->bias[o] + 0.1 * clip(innovation / innovation_std, -2, 2);
    if (fabs(m->bias[o]) > BIAS_THRESHOLD) variance = greater(variance, NEW_DISTURBANCE * noise);

    /* One large innovation may be an outlier, so it counts in full only after another. */
    double most = greater(OUTLIER_Z * innovation_std, fabs(m->innovation[o]));
    double gain = variance / (variance + noise);
    m->disturbance[o] += gain * clip(innovation, -most, most);
    m->variance[o] = gain * noise;
}

static void update_disturbances(workspace *m, const double *innovation, const int *was_read) {
    /* While the history is a guess, a large innovation shows only that it was a poor one. */
    if (m->guessed) {
        m->guessed--;
        for (int o = 0; o < OUTPUTS; o++) {
            double innovation_std = sqrt(m->variance[o] + m->std[o] * m->std[o] + 1e-300);
            if (fabs(innovation[o]) > OUTLIER_Z * innovation_std) return;
        }
    }
    for (int o = 0; o < OUTPUTS; o++) {
        if (was_read[o]) correct_disturbance(m, o, innovation[o]);
        m->variance[o] += DRIFT_VARIANCE[o];
        m->innovation[o] = innovation[o];
    }
}

/* Move the history on by a step. A NaN in `now` is replaced by what was expected. */
static void update_belief(
    workspace *m, const double *now, const double *expected, const double *changes) {
    double spans[OBSERVED]; /* the steps since each column was last read */
    for (int i = INPUTS - 1; i >= BLOCK; i--) m->belief[i] = m->belief[i - BLOCK];
    for (int j = 0; j < OBSERVED; j++) {
        spans[j] = m->columns[j].outage + 1;
        m->columns[j].outage = isnan(now[j]) ? spans[j] : 0;
        m->belief[j] = isnan(now[j]) ? expected[j] : now[j];
        /* What a returning reading shows is spread evenly over the steps of its outage. */
        for (int lag = 1; lag <= HISTORY && lag < spans[j]; lag++) {
            m->belief[lag * BLOCK + j] += (1 - lag / spans[j]) * (m->belief[j] - expected[j]);
        }
        if (m->columns[j].outage > LONGEST_OUTAGE) m->has_belief = 0;
    }

    double innovation[OUTPUTS];
    int was_read[OUTPUTS];
    for (int o = 0; o < OUTPUTS; o++) {
        double change = wrapped(output_value(m->belief, o) - m->before[o], o);
        double span = greater(spans[SINE[o]], spans[COSINE[o]]);
        was_read[o] = !isnan(now[SINE[o]]) && !isnan(now[COSINE[o]]);
        innovation[o] = (change - changes[o] - m->disturbance[o]) / span;
        if (!(was_read[o] && isfinite(innovation[o]) && isfinite(USUAL_CHANGE[o]))) {
            innovation[o] = 0;
        }
    }
    update_disturbances(m, innovation, was_read);
}

/* Write the next observation, and the outputs' changes without the disturbance. */
static void predict(workspace *m, double *expected, double *changes) {
    copy(m->belief + OBSERVED, m->sent, ACTIONS);
    copy(expected, m->belief, OBSERVED);
    for (int o = 0; o < OUTPUTS; o++) {
        m->before[o] = output_value(m->belief, o);
        changes[o] = mean(m, PROCESSES + o, m->belief, 0);
        if (!IS_GUARDED) m->std[o] = noisy_std(m, o, m->belief); /* else the guard's is used */
    }
    for (int s = 0; s < SENSORS; s++) {
        int o = OUTPUT_OF[s];
        expected[s] = sensor_value(m->before[o] + changes[o] + m->disturbance[o], s);
    }
}

/* Take in an observation in the user's order, and return the status of its readings. */
static int estimate(workspace *m, const double *observation) {
    double now[OBSERVED];
    double expected[OBSERVED] = {0};
    double changes[OUTPUTS] = {0};
    int status = 0;
    if (m->has_belief) predict(m, expected, changes);
    for (int j = 0; j < OBSERVED; j++) {
        double reading = observation[USER_COLUMN[j]];
        int flags = judge(m, j, isfinite(reading) ? reading : NAN, expected[j]);
        now[j] = flags & UNUSABLE ? NAN : reading;
        status |= flags;
    }
    if (m->has_belief) update_belief(m, now, expected, changes);
    else if (!(status & UNUSABLE)) start_belief(m, now);
    return status;
}
