/* Sequential quadratic programming with multiple shooting. Its variables are the moves, which are
 * the controls at the plan's knots. `last` is the last control, or null if that is unknown.
 *
 * The tape has the observation and the control of each step, from the plan's end back to the start
 * of the history. So the model's input at step t is the stretch that begins at at(m, t).
 */

static inline double *at(workspace *m, int t) { return m->tape + (DEPTH - t) * BLOCK; }

/* Control a at step t: it ramps from the move at the last knot to the next one. */
static inline double ramp(const double *moves, int t, int a) {
    const double *move = moves + LAST_KNOT[t] * ACTIONS + a;
    return RAMP[t] ? (1 - RAMP[t]) * move[0] + RAMP[t] * move[ACTIONS] : move[0];
}

/* Add factor times the slopes of that control in the moves. */
static inline void add_ramp(double *slopes, double factor, int t, int a) {
    slopes[LAST_KNOT[t] * ACTIONS + a] += factor * (1 - RAMP[t]);
    if (RAMP[t]) slopes[(LAST_KNOT[t] + 1) * ACTIONS + a] += factor * RAMP[t];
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
}

/* If the moves change by v, the path changes by effects v + defects. The defects carry forward what
 * the path lacks of following the model. */
static void linearise(workspace *m) {
    for (int t = 0; t < DEPTH; t++) {
        for (int o = 0; o < OUTPUTS; o++) {
            double change = mean(m, PROCESSES + o, at(m, t), m->slopes);
            double planned = m->path[t + 1][o] - m->path[t][o];
            double defect = m->defects[t][o] + change + m->disturbance[o] - planned;
            double *effects = m->effects[t + 1][o];
            copy(effects, m->effects[t][o], MOVES);
            for (int lag = 0; lag <= HISTORY && lag <= t; lag++) {
                const double *slopes = m->slopes + lag * BLOCK;
                int then = t - lag;
                for (int s = 0; s < SENSORS; s++) {
                    double slope = slopes[s] * sensor_slope(at(m, then), s);
                    add(effects, slope, m->effects[then][OUTPUT_OF[s]], MOVES_BEFORE[then]);
                    defect += slope * m->defects[then][OUTPUT_OF[s]];
                }
                for (int a = 0; a < ACTIONS; a++) add_ramp(effects, slopes[OBSERVED + a], then, a);
            }
            m->defects[t + 1][o] = defect;
        }
    }
}

/* Add weight (residual + slopes v)^2 / 2 to the cost. The slopes are 0 outside of [first, end). */
static inline void add_square(quadratic_program *qp, double weight, double residual,
    const double *slopes, int first, int end) {
    add(qp->gradient + first, weight * residual, slopes + first, end - first);
    for (int i = first; i < end; i++) {
        add(qp->hessian[i] + first, weight * slopes[i], slopes + first, i + 1 - first);
    }
}

/* Of the k-th tracked sensor, for its reading after step t. */
static inline double setpoint(workspace *m, int t, int k) {
    return SETPOINT[k] < 0 ? TARGET[k] : at(m, t)[SETPOINT[k]];
}

/* The change of action a at step t, in its own unit. */
static inline double action_change(workspace *m, int t, int a) {
    return HALF_RANGE[a] * (at(m, t)[OBSERVED + a] - at(m, t)[BLOCK + OBSERVED + a]);
}

/* An absolute error e is replaced by the parabola that touches it at e and at -e. */
static inline void add_tracking_cost(workspace *m, int t, int k) {
    double *slopes = m->residual_slopes;
    int s = TRACKED_SENSOR[k];
    int o = OUTPUT_OF[s];
    int end = MOVES_BEFORE[t + 1];
    double error = at(m, t + 1)[s] - setpoint(m, t, k);
    double slope = sensor_slope(at(m, t + 1), s);
    double weight = WEIGHT[k] * (IS_ABSOLUTE ? 1 / greater(fabs(error), TIP[k]) : 2);
    fill(slopes, 0, end);
    add(slopes, slope, m->effects[t + 1][o], end);
    error += slope * m->defects[t + 1][o];
    add_square(&m->program, DISCOUNT[t] * weight, error, slopes, 0, end);
}

static inline void add_move_penalty(workspace *m, int t, int a) {
    double *slopes = m->residual_slopes;
    double weight = 2 * DISCOUNT[t] * MOVE_PENALTY;
    int first = t ? LAST_KNOT[t - 1] * ACTIONS : 0;
    int end = MOVES_BEFORE[t + 1];
    fill(slopes + first, 0, end - first);
    add_ramp(slopes, HALF_RANGE[a], t, a);
    if (t) add_ramp(slopes, -HALF_RANGE[a], t - 1, a);
    add_square(&m->program, weight, action_change(m, t, a), slopes, first, end);
}

/* A slight penalty on each move's increment over the one before makes the program strictly convex.
 * It is a share of the cost's mean curvature in that action. */
static void add_smoothing(workspace *m, const double *last) {
    quadratic_program *qp = &m->program;
    double curvature[ACTIONS] = {0};
    for (int i = 0; i < MOVES; i++) curvature[i % ACTIONS] += qp->hessian[i][i] + 1e-6 * COST_UNIT;
    for (int i = 0; i < MOVES; i++) {
        int earlier = i - ACTIONS;
        double weight = SMOOTHING * curvature[i % ACTIONS] / KNOTS / KNOT_SPACING[i / ACTIONS];
        if (earlier < 0 && !last) weight *= 1e-6; /* the first move is then all but free */
        m->smoothing[i] = weight;
        m->increments[i] = m->moves[i] - preceding(m, last, i);
        qp->hessian[i][i] += weight;
        qp->gradient[i] += weight * m->increments[i];
        if (earlier >= 0) {
            qp->hessian[earlier][earlier] += weight;
            qp->hessian[i][earlier] -= weight;
            qp->gradient[earlier] -= weight * m->increments[i];
        }
    }
}

static void build_cost(workspace *m, const double *last) {
    fill((double *)m->program.hessian, 0, MOVES * MOVES);
    fill(m->program.gradient, 0, MOVES);
    for (int t = 0; t < DEPTH; t++) {
        for (int k = 0; k < TRACKED; k++) add_tracking_cost(m, t, k);
        if (MOVE_PENALTY > 0) {
            for (int a = 0; a < ACTIONS; a++) add_move_penalty(m, t, a);
        }
    }
    add_smoothing(m, last);
}

/* With rates, the range includes the last control. Otherwise no plan might lead into it. */
static inline double lowest_control(const double *last, int a) {
    return HAS_RATES && last ? lesser(CONTROL_LOW[a], last[a]) : CONTROL_LOW[a];
}

static inline double highest_control(const double *last, int a) {
    return HAS_RATES && last ? greater(CONTROL_HIGH[a], last[a]) : CONTROL_HIGH[a];
}

/* The hard constraints on v: the range of the controls, and their rates. */
static void build_bounds(workspace *m, const double *last) {
    quadratic_program *qp = &m->program;
    for (int i = 0; i < MOVES; i++) {
        double most = i < ACTIONS && !last ? INFINITY : largest_increment(i);
        qp->low[i] = lowest_control(last, i % ACTIONS) - m->moves[i];
        qp->high[i] = highest_control(last, i % ACTIONS) - m->moves[i];
        qp->low[MOVES + i] = -most - m->increments[i];
        qp->high[MOVES + i] = most - m->increments[i];
    }
}

/* The largest std of one step, among those of the plan that feedback cannot yet undo. */
static double std_along_plan(workspace *m, int o) {
    double std = 0;
    for (int t = 0; t < REACTION; t++) std = greater(std, noisy_std(m, o, at(m, t)));
    return std;
}

/* The soft constraints. A move's effect within its dead time is noise, so it is left out. */
static void build_limits(workspace *m) {
    quadratic_program *qp = &m->program;
    double std[OUTPUTS] = {0};
    for (int l = 0; l < LIMITS; l++) {
        int s = LIMITED_SENSOR[l];
        int o = OUTPUT_OF[s];
        if (!(std[o] > 0)) std[o] = std_along_plan(m, o); /* an output may have two limits */
        for (int t = 0; t < DEPTH; t++) {
            int row = t * LIMITS + l;
            double slope = LIMIT_SLOPE[l] * sensor_slope(at(m, t + 1), s);
            double shortfall = backoff(at(m, t + 1), std, l) - margin(m->path[t + 1][o], l);
            for (int i = 0; i < MOVES_BEFORE[t + 1]; i++) {
                int felt = t >= FELT_FROM[o * MOVES + i];
                qp->soft[row][i] = felt ? slope * m->effects[t + 1][o][i] : 0;
            }
            qp->least[row] = shortfall - slope * m->defects[t + 1][o];
        }
    }
}

/* The cost with absolute errors on the linearised model, after `size` times the solution. */
static double merit(workspace *m, double size) {
    const quadratic_program *qp = &m->program;
    const double *v = qp->solution;
    double cost = 0;
    double shared_slack = 0;
    for (int t = 0; t < DEPTH; t++) {
        for (int k = 0; k < TRACKED; k++) {
            int s = TRACKED_SENSOR[k];
            int o = OUTPUT_OF[s];
            double effect = dot(m->effects[t + 1][o], v, MOVES_BEFORE[t + 1]);
            double change = m->defects[t + 1][o] + size * effect;
            double error = sensor_value(m->path[t + 1][o] + change, s) - setpoint(m, t, k);
            cost += DISCOUNT[t] * WEIGHT[k] * fabs(error);
        }
        for (int a = 0; MOVE_PENALTY > 0 && a < ACTIONS; a++) {
            double effect = ramp(v, t, a) - (t ? ramp(v, t - 1, a) : 0);
            double change = action_change(m, t, a) + size * HALF_RANGE[a] * effect;
            cost += DISCOUNT[t] * MOVE_PENALTY * change * change;
        }
        for (int row = t * LIMITS; row < (t + 1) * LIMITS; row++) {
            double slack = greater(qp->least[row] - size * dot(qp->soft[row], v, MOVES), 0);
            if (qp->least[row] > 0) cost += LIMIT_PENALTY * slack * slack / 2;
            else shared_slack = greater(shared_slack, slack);
        }
    }
    for (int i = 0; i < MOVES; i++) {
        double increment = m->increments[i] + size * (v[i] - (i >= ACTIONS ? v[i - ACTIONS] : 0));
        cost += m->smoothing[i] * increment * increment / 2;
    }
    return cost + LIMIT_PENALTY * shared_slack * shared_slack / 2;
}

/* The step size with the least merit. */
static double search_line(workspace *m) {
    double best = 1;
    double least = INFINITY;
    for (int k = 0; k < STEP_SIZE_COUNT; k++) {
        double cost = merit(m, STEP_SIZES[k]);
        if (cost < least) {
            least = cost;
            best = STEP_SIZES[k];
        }
    }
    return best;
}

/* Bring the moves within their range and their rates. */
static void make_feasible(workspace *m, const double *last) {
    for (int i = 0; i < MOVES; i++) {
        int a = i % ACTIONS;
        m->moves[i] = clip(m->moves[i], lowest_control(last, a), highest_control(last, a));
        double from = preceding(m, last, i);
        m->moves[i] = clip(m->moves[i], from - largest_increment(i), from + largest_increment(i));
    }
}

/* Change the moves and the path by `size` times the solution. */
static void apply_solution(workspace *m, double size) {
    const double *v = m->program.solution;
    add(m->moves, size, v, MOVES);
    for (int t = 1; t <= DEPTH; t++) {
        for (int o = 0; o < OUTPUTS; o++) {
            double effect = dot(m->effects[t][o], v, MOVES_BEFORE[t]);
            double output = m->path[t][o] + size * effect + m->defects[t][o];
            m->path[t][o] = clip(output, PATH_LOW[o], PATH_HIGH[o]);
        }
    }
}

/* One Gauss-Newton step. It returns how far the first control moved, or -1 if it failed. */
static double improve(workspace *m, const double *last) {
    double began[ACTIONS];
    copy(began, m->moves, ACTIONS);
    if (IS_ABSOLUTE) make_feasible(m, last); /* a line search must start from an allowed plan */
    write_tape(m);
    linearise(m);
    build_cost(m, last);
    build_bounds(m, last);
    build_limits(m);
    if (!minimise(&m->program)) return -1;
    apply_solution(m, IS_ABSOLUTE ? search_line(m) : 1);

    double furthest = 0;
    for (int a = 0; a < ACTIONS; a++) furthest = greater(furthest, fabs(m->moves[a] - began[a]));
    return furthest;
}

/* Write the belief and the forecast to the tape. The last values hold after the forecast's end. */
static void start_tape(workspace *m, const double *forecast) {
    copy(at(m, 0), m->belief, INPUTS);
    for (int t = 1; t <= DEPTH; t++) {
        if (forecast && !all_finite(forecast + (t - 1) * EXOGENOUS, EXOGENOUS)) forecast = 0;
        const double *row = forecast ? forecast + (t - 1) * EXOGENOUS : at(m, t - 1) + SENSORS;
        copy(at(m, t) + SENSORS, row, EXOGENOUS);
    }
}

/* Start from the last plan or, without one, from staying here under the control `held`. */
static void start_plan(workspace *m, const double *held) {
    for (int o = 0; o < OUTPUTS; o++) {
        double here = output_value(m->belief, o);
        double apart = here - m->path[0][o];
        double turns = apart - wrapped(apart, o); /* an angle's path moves by whole turns */
        for (int t = 1; t <= DEPTH; t++) m->path[t][o] = m->has_plan ? m->path[t][o] + turns : here;
        m->path[0][o] = here;
    }
    for (int i = 0; i < MOVES; i++) {
        int a = i % ACTIONS;
        m->moves[i] = m->has_plan ? m->controls[KNOT_STEP[i / ACTIONS]][a] : held[a];
    }
}

static int plan_breaks_limit(const workspace *m) {
    for (int t = 1; t <= DEPTH; t++) {
        for (int l = 0; l < LIMITS; l++) {
            if (margin(m->path[t][OUTPUT_OF[LIMITED_SENSOR[l]]], l) < 0) return 1;
        }
    }
    return 0;
}

/* Shifted by a step, the plan is the next decision's warm start. */
static void shift_plan(workspace *m) {
    for (int t = 0; t < DEPTH; t++) {
        int next = t + 1 < DEPTH ? t + 1 : t;
        copy(m->path[t], m->path[t + 1], OUTPUTS);
        for (int a = 0; a < ACTIONS; a++) m->controls[t][a] = ramp(m->moves, next, a);
    }
}

/* Write a plan's first control, and return its status. `held` is the last control, or a guess. */
static int solve(workspace *m, const double *forecast, const double *held, double *control) {
    const double *last = m->has_sent || HISTORY ? held : 0;
    int iterations = m->has_plan && !IS_ABSOLUTE ? 1 : SQP_ITERATIONS;
    start_tape(m, forecast);
    start_plan(m, held);
    for (int iteration = 0; iteration < iterations; iteration++) {
        double moved = improve(m, last);
        if (moved < 0) {
            copy(control, last ? last : BEST_CONTROL, ACTIONS);
            m->has_plan = 0;
            return ${NAME}_HELD;
        }
        if (moved < CONVERGED) break;
    }
    int status = plan_breaks_limit(m) ? ${NAME}_LIMIT_NOT_KEPT : 0;
    copy(control, m->moves, ACTIONS);
    shift_plan(m);
    m->has_plan = 1;
    return status;
}
