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
            double change = change_of(m, o, m->belief, m->slopes);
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
 * change that the model predicts, unless the plant is unstable and may well be falling. */
static void start_belief(workspace *m, const double *now) {
    double control[ACTIONS] = {0};
    if (m->has_sent) copy(control, m->sent, ACTIONS);
    else if (HISTORY) find_steady_control(m, now, control);
    fill_history(m, now, control);
    for (int lag = 0; lag < LAGS; lag++) copy(m->past + lag * ACTIONS, control, ACTIONS);
    write_input(m);
    for (int o = 0; o < OUTPUTS; o++) {
        double change = m->has_sent ? change_of(m, o, m->input, 0) : 0;
        m->disturbance[o] = IS_UNSTABLE ? 0 : -change;
        m->variance[o] = INITIAL_WALK_STEPS * DRIFT_VARIANCE[o] + change * change;
        m->bias[o] = 0;
        m->innovation[o] = 0;
        m->noise_factor[o] = 1;
        m->before[o] = output_value(now, o);
    }
    for (int j = 0; j < OBSERVED; j++) m->columns[j].outage = 0;
    m->has_belief = 1;
    m->has_past = m->has_sent || HISTORY;
    m->has_lost_belief = 0;
    m->has_trial = 0;
}

/* The Kalman filter's correction of one output's disturbance. It completes the `step`. */
static void correct_disturbance(workspace *m, int o, findings *step) {
    double innovation = step->innovation[o];
    double noise = m->std[o] * m->std[o] + 1e-300;
    double expected = m->variance[o] + noise;
    step->variance[o] = m->noise_factor[o] * expected;
    step->taken[o] = 0;
    if (!step->was_read[o]) return;

    /* Innovations that stay on one side show a new disturbance, which raises the variance. */
    double variance = m->variance[o];
    double size = innovation / sqrt(variance + NOISE_STD[o] * NOISE_STD[o] + 1e-300);
    m->bias[o] += 0.1 * (clip(size, -2, 2) - m->bias[o]);
    if (fabs(m->bias[o]) > BIAS_THRESHOLD) variance = greater(variance, NEW_DISTURBANCE * noise);

    /* One large innovation may be an outlier, so it counts in full only after another. */
    double most = greater(OUTLIER_Z * sqrt(expected), fabs(m->innovation[o]));
    double share = variance / (variance + noise);
    step->taken[o] = share * most / greater(fabs(innovation), most);
    m->disturbance[o] += step->taken[o] * innovation;
    m->variance[o] = (1 - share) * variance;

    double square = lesser(innovation * innovation / expected, 4 * m->noise_factor[o]);
    m->noise_factor[o] = greater(m->noise_factor[o] + 0.1 * (square - m->noise_factor[o]), 1);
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
        double error = m->belief[j] - expected[j];
        if (j < SENSORS) error = apart(error, j);
        for (int lag = 1; lag <= HISTORY && lag < spans[j]; lag++) {
            m->belief[lag * BLOCK + j] += (1 - lag / spans[j]) * error;
        }
        if (m->columns[j].outage > LONGEST_OUTAGE) m->has_lost_belief = 1;
    }
    m->has_belief = !m->has_lost_belief;

    findings step;
    for (int o = 0; o < OUTPUTS; o++) {
        double change = wrapped(output_value(m->belief, o) - m->before[o], o);
        double span = greater(spans[SINE[o]], spans[COSINE[o]]);
        double innovation = (change - changes[o] - m->disturbance[o]) / span;
        step.was_read[o] = !isnan(now[SINE[o]]) && !isnan(now[COSINE[o]]);
        int is_known = step.was_read[o] && isfinite(innovation) && isfinite(USUAL_CHANGE[o]);
        step.innovation[o] = is_known ? innovation : 0;
        correct_disturbance(m, o, &step);
        m->variance[o] += DRIFT_VARIANCE[o];
        m->innovation[o] = step.innovation[o];
    }
    test_response(m, &step);
    for (int i = LAGS * ACTIONS - 1; i >= ACTIONS; i--) m->past[i] = m->past[i - ACTIONS];
}

/* Write the next observation, and the outputs' changes without the disturbance. */
static void predict(workspace *m, double *expected, double *changes) {
    copy(m->belief + OBSERVED, m->sent, ACTIONS);
    for (int lag = 1; !m->has_past && lag < LAGS; lag++) {
        copy(m->past + lag * ACTIONS, m->sent, ACTIONS);
    }
    m->has_past = 1;
    write_input(m);
    copy(expected, m->belief, OBSERVED);
    for (int o = 0; o < OUTPUTS; o++) {
        m->before[o] = output_value(m->belief, o);
        changes[o] = change_of(m, o, m->input, 0);
        if (!IS_GUARDED) m->std[o] = noisy_std(m, o, m->input); /* else the guard's is used */
    }
    for (int s = 0; s < SENSORS; s++) {
        int o = OUTPUT_OF[s];
        expected[s] = sensor_value(m->before[o] + changes[o] + m->disturbance[o], s);
    }
}

/* Take in an observation in the user's order, and return the status of its readings and the model. */
static int estimate(workspace *m, const double *observation) {
    double now[OBSERVED];
    double expected[OBSERVED] = {0};
    double changes[OUTPUTS] = {0};
    int status = 0;
    if (m->has_belief) predict(m, expected, changes);
    for (int j = 0; j < OBSERVED; j++) {
        now[j] = isfinite(observation[USER_COLUMN[j]]) ? observation[USER_COLUMN[j]] : NAN;
        status |= judge(m, j, now + j, expected[j]);
    }
    if (m->has_belief) {
        update_belief(m, now, expected, changes);
        if (m->has_belief) status |= judge_model(m);
    } else if (all_finite(now, OBSERVED)) {
        start_belief(m, now);
    } else { /* the safe state goes on following the set-points and the measured disturbances */
        for (int j = SENSORS; j < OBSERVED; j++) {
            if (!isnan(now[j])) m->belief[j] = now[j];
        }
    }
    return m->has_failed ? status | ${NAME}_MODEL_MISMATCH : status;
}
