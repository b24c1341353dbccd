/* Sequential quadratic programming with multiple shooting: the constraints and the iterations. */

/* With rates, the range includes the last control. Otherwise no plan might lead into it. */
static inline double lowest_control(const workspace *m, const double *last, int a) {
    return HAS_RATES && last ? lesser(m->lowest[a], last[a]) : m->lowest[a];
}

static inline double highest_control(const workspace *m, const double *last, int a) {
    return HAS_RATES && last ? greater(m->highest[a], last[a]) : m->highest[a];
}

/* The hard constraints on v: the range of the controls, and their rates. */
static void build_bounds(workspace *m, const double *last) {
    quadratic_program *qp = &m->program;
    for (int i = 0; i < MOVES; i++) {
        double most = i < ACTIONS && !last ? INFINITY : largest_increment(i);
        qp->low[i] = lowest_control(m, last, i % ACTIONS) - m->moves[i];
        qp->high[i] = highest_control(m, last, i % ACTIONS) - m->moves[i];
        qp->low[MOVES + i] = -most - m->penalised[i];
        qp->high[MOVES + i] = most - m->penalised[i];
    }
}

/* The largest std of one step, among those of the plan that feedback cannot yet undo. */
static double std_along_plan(workspace *m, int o) {
    double std = 0;
    for (int t = 0; t < REACTION; t++) std = greater(std, noisy_std(m, o, input_at(m, t)));
    return std;
}

/* The soft constraints. A move's effect within its dead time is noise, so it is left out. */
static void build_limits(workspace *m) {
    quadratic_program *qp = &m->program;
    double std[OUTPUTS] = {0};
    int delays[ACTIONS];
    qp->penalty = LIMIT_PENALTY * m->cost_scale;
    for (int a = 0; a < ACTIONS; a++) delays[a] = delay(m, a);
    for (int l = 0; l < LIMITS; l++) {
        int s = LIMITED_SENSOR[l];
        int o = OUTPUT_OF[s];
        if (!(std[o] > 0)) std[o] = std_along_plan(m, o); /* an output may have two limits */
        for (int t = 0; t < DEPTH; t++) {
            int row = t * LIMITS + l;
            double slope = LIMIT_SLOPE[l] * sensor_slope(at(m, t + 1), s);
            double shortfall = backoff(at(m, t + 1), std, l) - margin(m, m->path[t + 1][o], l);
            for (int i = 0; i < MOVES_BEFORE[t + 1]; i++) {
                int felt = t >= FELT_FROM[o * MOVES + i] + delays[i % ACTIONS];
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
            double reading = sensor_value(m->path[t + 1][o] + change, s);
            double error = apart(reading - setpoint(m, t, k), s);
            cost += DISCOUNT[t] * weight_of(m, k) * fabs(error);
        }
        for (int a = 0; a < ACTIONS; a++) {
            cost += DISCOUNT[t] * price_of(m, a) * size * ramp(qp->changes, t, a);
        }
        for (int a = 0; PRICES_MOVES && a < ACTIONS; a++) {
            double effect = ramp(qp->changes, t, a) - (t ? ramp(qp->changes, t - 1, a) : 0);
            double change = action_change(m, t, a) + size * HALF_RANGE[a] * effect;
            cost += DISCOUNT[t] * MOVE_PENALTY[a] * change * change;
        }
        for (int row = t * LIMITS; row < (t + 1) * LIMITS; row++) {
            double slack = greater(qp->least[row] - size * dot(qp->soft[row], v, MOVES), 0);
            if (qp->least[row] > 0) cost += qp->penalty * slack * slack / 2;
            else shared_slack = greater(shared_slack, slack);
        }
    }
    for (int k = 0; k < PENALISED; k++) {
        int first = penalised_slopes(m, k, m->residual_slopes);
        double effect = dot(m->residual_slopes + first, v + first, k % MOVES + 1 - first);
        double value = m->penalised[k] + size * effect;
        cost += m->prices[k] * value * value / 2;
    }
    for (int k = 0; k < TAIL_ROWS; k++) {
        double value = tail_number(m, k, m->residual_slopes);
        value += size * dot(m->residual_slopes, v, MOVES);
        cost += DISCOUNT[DEPTH - 1] * m->cost_scale * value * value / 2;
    }
    return cost + qp->penalty * shared_slack * shared_slack / 2;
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
        m->moves[i] = clip(m->moves[i], lowest_control(m, last, a), highest_control(m, last, a));
        double from = preceding(m, last, i);
        m->moves[i] = clip(m->moves[i], from - largest_increment(i), from + largest_increment(i));
    }
}

/* Change the moves and the path by `size` times the solution. */
static void apply_solution(workspace *m, double size) {
    const double *v = m->program.solution;
    add(m->moves, size, m->program.changes, MOVES);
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
        double gap = here - m->path[0][o];
        double turns = gap - wrapped(gap, o); /* an angle's path moves by whole turns */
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
            if (margin(m, m->path[t][OUTPUT_OF[LIMITED_SENSOR[l]]], l) < 0) return 1;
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
