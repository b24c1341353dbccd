/* Faults of sensors. A reading's innovation is its difference from the model's prediction of it. */

typedef struct ${name}_column column_state;

enum { UNUSABLE = ${NAME}_READING_MISSING | ${NAME}_READING_WILD | ${NAME}_SENSOR_STUCK };

/* Whether the reading `now` of column j is an outlier. It updates the column's `surprising`. */
static int find_outlier(workspace *m, int j, double now, double innovation) {
    column_state *column = m->columns + j;
    int implausible = now < PLAUSIBLE_LOW[j] || now > PLAUSIBLE_HIGH[j];
    int was_surprising = column->surprising;
    column->surprising = 0;
    if (!m->has_belief || j >= SENSORS) return implausible;

    double size = fabs(innovation);
    column->surprising = size > LARGE_INNOVATION[j] && size > OUTLIER_STDS * m->std[OUTPUT_OF[j]];
    /* Two surprises in a row are taken as a real change of the plant, if that is plausible. */
    return column->surprising && (implausible || !was_surprising);
}

/* Count a sensor's exact repeats, and update the column's `stuck`. */
static void find_stuck(workspace *m, int j, double now, double innovation) {
    column_state *column = m->columns + j;
    double change = fabs(now - column->last);
    int rests_at_zero = now == 0 && column->least <= 0 && column->greatest >= 0;
    if (j >= SENSORS || change != 0 || rests_at_zero) {
        column->repeats = 0;
        column->innovation_sum = 0;
        column->stuck = 0;
        column->change = change;
        copy(column->control, last_control(m), ACTIONS);
        return;
    }
    column->repeats += 1;
    column->innovation_sum += innovation;

    double noise = NOISE_STD[OUTPUT_OF[j]] * sqrt(column->repeats);
    int should_have_moved = fabs(column->innovation_sum) > STUCK_MOTION * (RESOLUTION[j] + noise);
    int stopped_abruptly = column->change > ABRUPT_CHANGE[j];
    int unsaturated = now > column->least && now < column->greatest;
    int stalled = column->repeats >= STUCK_REPEATS && (should_have_moved || stopped_abruptly);
    /* A sensor that repeats an outlier is stuck at once, and any stays stuck until it moves. */
    if ((stalled && unsaturated) || column->outlying) column->stuck = 1;
}

/* Take in the reading `now` of column j, and return its status. `expected` needs a belief. */
static int judge(workspace *m, int j, double now, double expected) {
    column_state *column = m->columns + j;
    double innovation = m->has_belief ? now - expected : 0;
    int outlying = find_outlier(m, j, now, innovation);
    find_stuck(m, j, now, innovation);
    column->last = now;
    column->outlying = outlying && !column->stuck;
    if (!outlying && !column->stuck) {
        column->least = lesser(now, column->least);
        column->greatest = greater(now, column->greatest);
    }

    int status = 0;
    if (now < USUAL_LOW[j] || now > USUAL_HIGH[j]) status |= ${NAME}_OUTSIDE_DATA;
    if (isnan(now)) status |= ${NAME}_READING_MISSING;
    if (column->outlying) status |= ${NAME}_READING_WILD;
    if (column->stuck) status |= ${NAME}_SENSOR_STUCK;
    return status;
}
