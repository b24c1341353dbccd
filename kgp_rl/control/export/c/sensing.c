/* From a step's readings to the belief: faults of sensors, the history and the load. */

/* Judge column j by its reading. Without a belief, std is null and nothing is expected. */
static int judge(workspace *m, int j, double now, double expected, const double *std) {
    const double *sent = m->has_sent ? m->sent : m->rest;
    double miss = std ? now - expected : 0, change = fabs(now - m->columns[j].last);
    double least = m->columns[j].least, greatest = m->columns[j].greatest;
    int wild = now < FAR_LOW[j] || now > FAR_HIGH[j], jumped = 0;
    if (std && j < SENSORS) {
        jumped = fabs(miss) > JUMP[j] && fabs(miss) > OUTLIER_STDS * std[OWNER[j]];
        wild = jumped && (wild || !m->columns[j].jumped);
    }
    if (j < SENSORS && change == 0 && (now != 0 || least > 0 || greatest < 0)) {
        double repeats = ++m->columns[j].repeats, owed = m->columns[j].owed += miss;
        int still = m->columns[j].change > RESTLESS[j]
            || fabs(owed) > OWED * (RESOLUTION[j] + NOISE[OWNER[j]] * sqrt(repeats));
        still = still && repeats >= STUCK && now > least && now < greatest;
        m->columns[j].stuck |= still || m->columns[j].wild;
    } else {
        m->columns[j].repeats = m->columns[j].owed = m->columns[j].stuck = 0;
        m->columns[j].change = change;
        copy(m->columns[j].action, sent, ACTIONS);
    }
    m->columns[j].last = now, m->columns[j].jumped = jumped;
    m->columns[j].wild = wild && !m->columns[j].stuck;
    if (!wild && !m->columns[j].stuck) {
        m->columns[j].least = lesser(now, least), m->columns[j].greatest = greater(now, greatest);
    }
    return (now < NEAR_LOW[j] || now > NEAR_HIGH[j] ? ${NAME}_OUTSIDE_DATA : 0)
        | (isnan(now) ? ${NAME}_READING_MISSING : 0)
        | (m->columns[j].stuck ? ${NAME}_SENSOR_STUCK : wild ? ${NAME}_READING_WILD : 0);
}

static void fill_history(workspace *m, const double *now, const double *code) {
    for (int lag = 0; lag <= HISTORY; lag++) {
        copy(m->belief + lag * BLOCK, now, OBSERVED);
        copy(m->belief + lag * BLOCK + OBSERVED, code, ACTIONS);
    }
}

/* The code that would move the sensors least, by damped Gauss-Newton steps. */
static void find_rest(workspace *m, const double *now, double *code) {
    for (int round = 0; round < 3; round++) {
        double normal[ACTIONS * ACTIONS] = {0}, shift[ACTIONS] = {0}, trace = 0;
        fill_history(m, now, code);
        for (int o = 0; o < OUTPUTS; o++) {
            double change = mean(m, PROCESSES + o, m->belief, m->slopes), pulls[ACTIONS] = {0};
            for (int lag = 0; lag <= HISTORY; lag++) {
                add(pulls, 1 / UNITS[o], m->slopes + lag * BLOCK + OBSERVED, ACTIONS);
            }
            for (int a = 0; a < ACTIONS; a++) add(normal + a * ACTIONS, pulls[a], pulls, ACTIONS);
            add(shift, change / UNITS[o], pulls, ACTIONS);
            trace += dot(pulls, pulls, ACTIONS);
        }
        for (int a = 0; a < ACTIONS; a++) normal[a * ACTIONS + a] += 1e-4 * trace + 1e-300;
        if (!factorise(normal, ACTIONS)) return;
        forward(normal, ACTIONS, shift, 0, ACTIONS);
        backward(normal, ACTIONS, shift, ACTIONS);
        for (int a = 0; a < ACTIONS; a++) code[a] = clip(code[a] - shift[a], -1, 1);
    }
}

/* The plant is taken to be at rest. If the action is known, any other prediction is a load. */
static void start_belief(workspace *m, const double *now) {
    double code[ACTIONS] = {0};
    if (m->has_sent) copy(code, m->sent, ACTIONS);
    else if (HISTORY) find_rest(m, now, code);
    fill_history(m, now, code);
    for (int o = 0; o < OUTPUTS; o++) {
        m->load[o] = m->has_sent ? -mean(m, PROCESSES + o, m->belief, 0) : 0;
        m->variance[o] = HEAD_START * DRIFT[o] + m->load[o] * m->load[o];
        m->bias[o] = m->miss[o] = 0, m->before[o] = output_of(now, o);
    }
    for (int j = 0; j < OBSERVED; j++) m->columns[j].gap = 0;
    m->has_belief = 1, m->guessed = HISTORY;
}

/* A Kalman filter for each output's load. An output that was not read keeps its own. */
static void update_load(workspace *m, const double *miss, const int *read, const double *std) {
    int guessed = m->guessed;
    m->guessed -= guessed > 0;
    for (int o = 0; guessed && o < OUTPUTS; o++) {
        if (fabs(miss[o]) > OUTLIER_Z * sqrt(m->variance[o] + std[o] * std[o] + 1e-300)) return;
    }
    for (int o = 0; o < OUTPUTS; o++) {
        if (read[o]) {
            double noise = std[o] * std[o] + 1e-300, spread = sqrt(m->variance[o] + noise);
            m->bias[o] = 0.9 * m->bias[o] + 0.1 * clip(miss[o] / spread, -2, 2);
            double least = fabs(m->bias[o]) > LASTING ? NEW_DISTURBANCE * noise : 0;
            double variance = greater(m->variance[o], least), gain = variance / (variance + noise);
            double most = greater(OUTLIER_Z * spread, fabs(m->miss[o]));
            m->load[o] += gain * clip(miss[o], -most, most), m->variance[o] = gain * noise;
        }
        m->variance[o] += DRIFT[o], m->miss[o] = miss[o];
    }
}

/* Move the history on. NaN in `now` is replaced by what was expected. */
static void update_belief(workspace *m, const double *now, const double *expected,
    const double *predicted, const double *std) {
    double spans[OBSERVED], miss[OUTPUTS];
    int read[OUTPUTS];
    for (int i = INPUTS - 1; i >= BLOCK; i--) m->belief[i] = m->belief[i - BLOCK];
    for (int j = 0; j < OBSERVED; j++) {
        spans[j] = m->columns[j].gap + 1, m->columns[j].gap = isnan(now[j]) ? spans[j] : 0;
        m->belief[j] = isnan(now[j]) ? expected[j] : now[j];
        for (int lag = 1; lag <= HISTORY && lag < spans[j]; lag++) {
            m->belief[lag * BLOCK + j] += (1 - lag / spans[j]) * (m->belief[j] - expected[j]);
        }
        if (m->columns[j].gap > OUTAGE) m->has_belief = 0;
    }
    for (int o = 0; o < OUTPUTS; o++) {
        double change = wrapped(output_of(m->belief, o) - m->before[o], o);
        read[o] = !isnan(now[SINE[o]]) && !isnan(now[COSINE[o]]);
        miss[o] = (change - predicted[o] - m->load[o]) / greater(spans[SINE[o]], spans[COSINE[o]]);
        if (!(read[o] && isfinite(miss[o]) && isfinite(UNITS[o]))) miss[o] = 0;
    }
    update_load(m, miss, read, std);
}

/* Take in an observation in the user's order, and return the status of its readings. */
static int sense(workspace *m, const double *observation) {
    double now[OBSERVED], expected[OBSERVED] = {0}, predicted[OUTPUTS] = {0};
    int status = 0;
    if (m->has_belief) {
        copy(m->belief + OBSERVED, m->sent, ACTIONS);
        copy(expected, m->belief, OBSERVED);
        for (int o = 0; o < OUTPUTS; o++) {
            m->before[o] = output_of(m->belief, o);
            predicted[o] = mean(m, PROCESSES + o, m->belief, 0);
            if (!GUARDED) m->std[o] = noisy_std(m, o, m->belief);
        }
        for (int s = 0; s < SENSORS; s++) {
            expected[s] = reading_of(m->before[OWNER[s]] + predicted[OWNER[s]] + m->load[OWNER[s]], s);
        }
    }
    for (int j = 0; j < OBSERVED; j++) {
        now[j] = isfinite(observation[ORDER[j]]) ? observation[ORDER[j]] : NAN;
        int own = judge(m, j, now[j], expected[j], m->has_belief ? m->std : 0);
        if (own & ~${NAME}_OUTSIDE_DATA) now[j] = NAN;
        status |= own;
    }
    if (m->has_belief) update_belief(m, now, expected, predicted, m->std);
    else if (!(status & ~${NAME}_OUTSIDE_DATA)) start_belief(m, now);
    return status;
}
