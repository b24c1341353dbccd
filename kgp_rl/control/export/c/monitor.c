/* Faults of the sensors and of the model. A reading's innovation is its difference from the model's
 * prediction of it. */

typedef struct ${name}_column column_state;

/* Whether the reading `now` of column j is an outlier. It updates the column's `surprising`. */
static int find_outlier(workspace *m, int j, double now, double innovation) {
    column_state *column = m->columns + j;
    int implausible = now < PLAUSIBLE_LOW[j] || now > PLAUSIBLE_HIGH[j];
    int was_surprising = column->surprising;
    column->surprising = 0;
    if (!m->has_belief || j >= SENSORS) return implausible;

    double size = fabs(innovation);
    column->surprising = size > LARGE_INNOVATION[j] && size > OUTLIER_Z * m->std[OUTPUT_OF[j]];
    /* Two surprises in a row are taken as a real change of the plant, if that is plausible. */
    return column->surprising && (implausible || !was_surprising);
}

/* Whether a sensor should have moved and has not. It updates the column's `stuck`. */
static int find_stuck(workspace *m, int j, double now, double innovation) {
    column_state *column = m->columns + j;
    double change = fabs(now - column->last);
    if (j >= SENSORS || change != 0) {
        column->repeats = 0;
        column->innovation_sum = 0;
        column->stuck = 0;
        column->change = change;
        return 0;
    }
    column->repeats += 1;
    column->innovation_sum += innovation;

    double noise = NOISE_STD[OUTPUT_OF[j]] * sqrt(column->repeats);
    int should_have_moved = fabs(column->innovation_sum) > OUTLIER_Z * (RESOLUTION[j] + noise);
    int stalled = should_have_moved || column->change > ABRUPT_CHANGE[j];
    for (int k = 0; k < RESTING_VALUES; k++) {
        if (now == RESTING[k * SENSORS + j]) stalled = 0;
    }
    /* A sensor that repeats an outlier is stuck at once, and any stays stuck until it moves. */
    if ((stalled && column->repeats >= STUCK_REPEATS) || column->outlying) column->stuck = 1;
    return stalled || column->stuck;
}

/* Take in the reading of column j, make it NaN if it cannot be used, and return its status.
 * `expected` needs a belief. */
static int judge(workspace *m, int j, double *reading, double expected) {
    column_state *column = m->columns + j;
    double now = *reading;
    double innovation = m->has_belief ? now - expected : 0;
    if (j < SENSORS) innovation = apart(innovation, j);
    int outlying = find_outlier(m, j, now, innovation);
    int stalled = find_stuck(m, j, now, innovation);
    column->last = now;
    column->outlying = outlying && !stalled;
    if (outlying || stalled) *reading = NAN;

    int status = 0;
    if (now < USUAL_LOW[j] || now > USUAL_HIGH[j]) status |= ${NAME}_OUTSIDE_DATA;
    if (isnan(now)) status |= ${NAME}_READING_MISSING;
    if (column->outlying) status |= ${NAME}_READING_WILD;
    if (column->stuck) status |= ${NAME}_SENSOR_STUCK;
    return status;
}

/* Count the steps that the model cannot explain. Return whether it is adapting to a change. */
static int judge_model(workspace *m) {
    int is_misfit = 0;
    int is_large = 0;
    int is_unknown = 0;
    int differs = 0;
    for (int o = 0; o < OUTPUTS; o++) {
        double unexplained = m->has_trial ? m->trial.unexplained[o] : fabs(m->innovation[o]);
        double harmless = m->has_failed ? 0 : USUAL_CHANGE[o];
        double largest = greater(OUTLIER_Z * m->std[o], harmless);
        if (unexplained > largest) is_misfit = 1;
        if (fabs(m->innovation[o]) > largest) is_large = 1;
        if (m->std[o] > KNOWN_STD[o]) is_unknown = 1;
    }
    for (int a = 0; a < ACTIONS; a++) {
        if (gain(m, a) < NOTABLE) is_misfit = 1;
        if (fabs(m->weights[a] - 1) > NOTABLE) differs = 1;
    }
    if (is_unknown && (m->has_failed || differs)) is_misfit = 1;
    double forgiven = m->has_failed ? 1 / MISFITS : FORGIVEN;
    m->misfits = clip(m->misfits + (is_misfit ? 1 : is_large ? FORGIVEN : -forgiven), 0, MISFITS);
    m->has_failed = m->has_failed ? m->misfits > 0 : m->misfits == MISFITS;
    return m->has_trial && m->trial.accepted && differs ? ${NAME}_MODEL_MISMATCH : 0;
}
