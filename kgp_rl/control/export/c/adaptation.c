/* Following a change in the actions' gains and dead times.
 *
 * The model is given effective controls: the pivot, plus the weights times how far the controls of
 * the last SHIFTS steps are from it. Weight k * ACTIONS + a is for action a, k steps ago.
 */

enum { WEIGHTS = SHIFTS * ACTIONS, TRIAL_SIZE = WEIGHTS + OUTPUTS };

/* An action's steady effect, as a multiple of the model's. */
static inline double gain(const workspace *m, int a) {
    double sum = 0;
    for (int k = 0; k < SHIFTS; k++) sum += m->weights[k * ACTIONS + a];
    return sum;
}

/* Its new dead time: the shift with the largest weight. */
static inline int delay(const workspace *m, int a) {
    int best = 0;
    for (int k = 1; k < SHIFTS; k++) {
        if (m->weights[k * ACTIONS + a] > m->weights[best * ACTIONS + a]) best = k;
    }
    return best;
}

/* Write the effective controls for so many `steps` of an input x. `controls` has the real ones,
 * the latest first. */
static void write_effective(const workspace *m, const double *controls, int steps, double *x) {
    for (int lag = 0; lag < steps; lag++) {
        for (int a = 0; a < ACTIONS; a++) {
            double sum = PIVOT[a];
            for (int k = 0; k < SHIFTS; k++) {
                sum += m->weights[k * ACTIONS + a] * (controls[(lag + k) * ACTIONS + a] - PIVOT[a]);
            }
            x[lag * BLOCK + OBSERVED + a] = sum;
        }
    }
}

/* Leave the model's input for the step from the belief in m->input. */
static void write_input(workspace *m) {
    copy(m->input, m->belief, INPUTS);
    copy(m->past, m->belief + OBSERVED, ACTIONS);
    if (m->has_adapted) write_effective(m, m->past, HISTORY + 1, m->input);
}

/* Write how output o's change at m->input depends on each weight. Unless `steady` is null, write
 * the same there for controls that have stood at their mean. */
static void find_effects(workspace *m, int o, double *effects, double *steady) {
    change_of(m, o, m->input, m->slopes);
    fill(effects, 0, WEIGHTS);
    for (int a = 0; a < ACTIONS; a++) {
        double total = 0;
        double level = 0;
        for (int lag = 0; lag <= HISTORY; lag++) {
            double slope = m->slopes[lag * BLOCK + OBSERVED + a];
            total += slope;
            for (int k = 0; k < SHIFTS; k++) {
                effects[k * ACTIONS + a] += slope * (m->past[(lag + k) * ACTIONS + a] - PIVOT[a]);
            }
        }
        for (int lag = 0; lag < LAGS; lag++) level += m->past[lag * ACTIONS + a] / LAGS;
        for (int k = 0; steady && k < SHIFTS; k++) {
            steady[k * ACTIONS + a] = total * (level - PIVOT[a]);
        }
    }
}

/* What the disturbance filter has met in one step, for each output. */
typedef struct {
    double innovation[OUTPUTS];
    double variance[OUTPUTS]; /* the innovation's, if nothing has changed */
    double taken[OUTPUTS]; /* the share of it that the disturbance estimate has taken up */
    int was_read[OUTPUTS];
} findings;

static inline int is_surprising(const findings *step, int o) {
    return step->innovation[o] * step->innovation[o] > SURPRISE * SURPRISE * step->variance[o];
}

/* The Kalman filter's correction of the changed response by one innovation. */
static void correct_response(workspace *m, const double *row, double innovation, double variance) {
    struct ${name}_trial *trial = &m->trial;
    double pull[TRIAL_SIZE];
    for (int i = 0; i < TRIAL_SIZE; i++) pull[i] = dot(trial->covariance[i], row, TRIAL_SIZE);
    double total = dot(row, pull, TRIAL_SIZE) + variance;
    add(trial->mean, (innovation - dot(row, trial->mean, TRIAL_SIZE)) / total, pull, TRIAL_SIZE);
    for (int i = 0; i < TRIAL_SIZE; i++) {
        for (int j = 0; j < TRIAL_SIZE; j++) trial->covariance[i][j] -= pull[i] * pull[j] / total;
    }
}

/* Two explanations of the innovations compete: a load alone, and a load with a changed response.
 * The evidence is the log likelihood ratio of the second. */
static void advance_trial(workspace *m, const findings *step, int is_surprised) {
    struct ${name}_trial *trial = &m->trial;
    double rows[OUTPUTS][TRIAL_SIZE] = {{0}};
    double load_errors[OUTPUTS];
    trial->evidence -= EVIDENCE / PATIENCE;
    for (int o = 0; o < OUTPUTS; o++) {
        find_effects(m, o, rows[o], m->has_trial ? 0 : trial->absorbed[o]);
        add(rows[o], -1, trial->absorbed[o], WEIGHTS);
        add(trial->absorbed[o], step->taken[o], rows[o], WEIGHTS);
        rows[o][WEIGHTS + o] = 1;
        if (!step->was_read[o]) fill(rows[o], 0, TRIAL_SIZE);

        double error = step->innovation[o] - dot(rows[o], trial->mean, TRIAL_SIZE);
        double load_error = step->innovation[o] - trial->load[o] * step->was_read[o];
        double variance = step->variance[o];
        trial->evidence += log((variance + load_error * load_error) / (variance + error * error));
        trial->unexplained[o] = lesser(fabs(error), fabs(load_error));
        load_errors[o] = load_error;
        if (is_surprising(step, o)) {
            double *own = &trial->covariance[WEIGHTS + o][WEIGHTS + o];
            *own = greater(*own, LOAD_JUMP * error * error);
            own = trial->load_variance + o;
            *own = greater(*own, LOAD_JUMP * load_error * load_error);
        }
    }
    for (int i = 0; is_surprised && i < WEIGHTS; i++) {
        add(trial->covariance[i], 1, WEIGHT_DRIFT + i * WEIGHTS, WEIGHTS);
    }
    for (int o = 0; o < OUTPUTS; o++) {
        correct_response(m, rows[o], step->innovation[o], step->variance[o]);
    }

    /* A load is what the disturbance estimate has yet to take up. */
    for (int o = 0; o < OUTPUTS; o++) {
        double left = 1 - step->taken[o];
        double before = trial->load_variance[o];
        double share = step->was_read[o] * before / (before + step->variance[o]);
        trial->load[o] = left * (trial->load[o] + share * load_errors[o]);
        trial->load_variance[o] = left * left * (1 - share) * before;
        trial->mean[WEIGHTS + o] *= left;
        for (int i = 0; i < TRIAL_SIZE; i++) {
            trial->covariance[i][WEIGHTS + o] *= left;
            trial->covariance[WEIGHTS + o][i] *= left;
        }
    }
}

/* Use the trial's change of the weights, and go on to test for a further one. */
static void accept_change(workspace *m) {
    struct ${name}_trial *trial = &m->trial;
    add(m->weights, 1, trial->mean, WEIGHTS);
    for (int o = 0; o < OUTPUTS; o++) {
        m->disturbance[o] -= dot(trial->absorbed[o], trial->mean, WEIGHTS);
        trial->load[o] = trial->mean[WEIGHTS + o];
        trial->load_variance[o] = trial->covariance[WEIGHTS + o][WEIGHTS + o];
    }
    fill(trial->mean, 0, WEIGHTS);
    trial->evidence = 0;
    trial->accepted = 1;
    m->has_adapted = 1;
}

/* A surprise starts a trial, which runs until the evidence is clear either way. */
static void test_response(workspace *m, const findings *step) {
    int is_surprised = 0;
    for (int o = 0; o < OUTPUTS; o++) is_surprised |= is_surprising(step, o);
    if (!m->has_trial && !is_surprised) return;
    if (!m->has_trial) clear(&m->trial, sizeof m->trial);
    advance_trial(m, step, is_surprised);
    m->has_trial = m->trial.evidence > -EVIDENCE;
    if (m->trial.evidence > EVIDENCE) accept_change(m);
}
