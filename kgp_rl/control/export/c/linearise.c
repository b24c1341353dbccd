/* The model, linearised along a plan. The moves are the controls at the plan's knots, and the
 * variables v are their changes. If the plant is unstable, a gain on the change of the state adds
 * to those. `last` is the last control, or null if that is unknown.
 *
 * The tape has the observation and the control of each step, from the plan's end back to the start
 * of the history. So the model's input at step t is the stretch that begins at at(m, t).
 */

static inline double *at(workspace *m, int t) { return m->tape + (DEPTH - t) * BLOCK; }

/* The same with the effective controls, which the model is given. */
static inline const double *input_at(workspace *m, int t) {
    return m->has_adapted ? m->effective_tape + (DEPTH - t) * BLOCK : at(m, t);
}

/* Control a at step t: it ramps from the move at the last knot to the next one. */
static inline double ramp(const double *moves, int t, int a) {
    const double *move = moves + LAST_KNOT[t] * ACTIONS + a;
    return RAMP[t] ? (1 - RAMP[t]) * move[0] + RAMP[t] * move[ACTIONS] : move[0];
}

/* Add factor times the slopes of that control in v. */
static inline void add_ramp(const workspace *m, double *slopes, double factor, int t, int a) {
    int i = LAST_KNOT[t] * ACTIONS + a;
    add_move(&m->program, slopes, factor * (1 - RAMP[t]), i);
    if (RAMP[t]) add_move(&m->program, slopes, factor * RAMP[t], i + ACTIONS);
}

/* The control that move i follows: the move a knot before, or `last`, or else move i itself. */
static inline double preceding(const workspace *m, const double *last, int i) {
    if (i >= ACTIONS) return m->moves[i - ACTIONS];
    return last ? last[i] : m->moves[i];
}

/* How far move i may be from that. */
static inline double largest_increment(int i) {
    return RATE[i % ACTIONS] * KNOT_SPACING[i / ACTIONS];
}

/* Write the path and the moves to the tape. */
static void write_tape(workspace *m) {
    for (int t = 0; t <= DEPTH; t++) {
        for (int s = 0; s < SENSORS; s++) at(m, t)[s] = sensor_value(m->path[t][OUTPUT_OF[s]], s);
    }
    for (int t = 0; t < DEPTH; t++) {
        for (int a = 0; a < ACTIONS; a++) at(m, t)[OBSERVED + a] = ramp(m->moves, t, a);
    }
    if (!m->has_adapted) return;
    for (int t = 0; t < DEPTH; t++) {
        copy(m->all_controls + (DEPTH - 1 - t) * ACTIONS, at(m, t) + OBSERVED, ACTIONS);
    }
    copy(m->all_controls + DEPTH * ACTIONS, m->past + ACTIONS, (LAGS - 1) * ACTIONS);
    copy(m->effective_tape, m->tape, INPUTS + DEPTH * BLOCK);
    write_effective(m, m->all_controls, DEPTH + HISTORY, m->effective_tape + BLOCK);
}

/* To effects v + defect, add factor times the change of control a at step t. */
static inline void add_control(workspace *m, double *effects, double *defect, double factor, int t,
    int a) {
    add_ramp(m, effects, factor, t, a);
    if (IS_UNSTABLE) *defect += factor * m->feedback_defects[t * ACTIONS + a];
}

/* The same for a function of the input at step t, with these `slopes`. If that `is_model`, the
 * input has the effective controls. */
static inline void add_inputs(workspace *m, double *effects, double *defect, const double *slopes,
    int t, int is_model) {
    for (int then = t; then >= 0 && then >= t - HISTORY; then--, slopes += BLOCK) {
        for (int s = 0; s < SENSORS; s++) {
            double slope = slopes[s] * sensor_slope(at(m, then), s);
            add(effects, slope, m->effects[then][OUTPUT_OF[s]], MOVES_BEFORE[then]);
            *defect += slope * m->defects[then][OUTPUT_OF[s]];
        }
        for (int a = 0; a < ACTIONS; a++) {
            double slope = slopes[OBSERVED + a];
            if (is_model && m->has_adapted) {
                for (int k = 0; k < SHIFTS && k <= then; k++) {
                    add_control(m, effects, defect, slope * m->weights[k * ACTIONS + a], then - k, a);
                }
            } else if (slope != 0) {
                add_control(m, effects, defect, slope, then, a);
            }
        }
    }
}

/* The same for a linear function of step t, whose `row` acts on its outputs and then on its input. */
enum { STEP = OUTPUTS + INPUTS };
static inline void add_step(workspace *m, double *effects, double *defect, const double *row,
    int t) {
    for (int o = 0; o < OUTPUTS; o++) {
        add(effects, row[o], m->effects[t][o], MOVES_BEFORE[t]);
        *defect += row[o] * m->defects[t][o];
    }
    add_inputs(m, effects, defect, row + OUTPUTS, t, 0);
}

/* How control a at step t changes under the stabilising gain: by feedback v + its defect. */
static void close_loop(workspace *m, int t, int a) {
    int i = (t * ACTIONS + a) % FEEDBACK_ROWS;
    double *effects = m->program.feedback[i];
    fill(effects, 0, MOVES);
    effects[i] = 1;
    m->feedback_defects[i] = 0;
    add_step(m, effects, m->feedback_defects + i, GAIN + a * STEP, t);
}

/* Write the input at step t to m->input, with each control that is at a bound moved a little away
 * from it. Return whether any is. A valve that is shut often has no slope. */
static int write_inside(workspace *m, int t) {
    int has_moved = 0;
    copy(m->input, input_at(m, t), INPUTS);
    for (int lag = 0; lag <= t && lag <= HISTORY; lag++) {
        for (int a = 0; a < ACTIONS; a++) {
            double control = at(m, t - lag)[OBSERVED + a];
            if (fabs(control) <= 1 - CONVERGED) continue;
            m->input[lag * BLOCK + OBSERVED + a] -= control > 0 ? SMALL_MOVE : -SMALL_MOVE;
            has_moved = 1;
        }
    }
    return has_moved;
}

/* The path changes by effects v + defects. The defects carry forward what the path lacks of
 * following the model. What the stabilising gain does about them is added to the moves. */
static void linearise(workspace *m) {
    for (int t = 0; t < DEPTH; t++) {
        for (int a = 0; IS_UNSTABLE && a < ACTIONS; a++) close_loop(m, t, a);
        int is_at_bound = MOST_POINTS && write_inside(m, t);
        for (int o = 0; o < OUTPUTS; o++) {
            double change = change_of(m, o, input_at(m, t), is_at_bound ? 0 : m->slopes);
            if (is_at_bound) change_of(m, o, m->input, m->slopes);
            double planned = m->path[t + 1][o] - m->path[t][o];
            double defect = m->defects[t][o] + change + m->disturbance[o] - planned;
            copy(m->effects[t + 1][o], m->effects[t][o], MOVES);
            add_inputs(m, m->effects[t + 1][o], &defect, m->slopes, t, 1);
            m->defects[t + 1][o] = defect;
        }
    }
    if (IS_UNSTABLE) add(m->moves, 1, m->feedback_defects, MOVES);
}
