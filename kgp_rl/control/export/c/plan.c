/* Sequential quadratic programming on the moves, which are the codes at the plan's knots.
 *
 * The tape has the observation and the code of each step, from the plan's end back to the start of
 * the history. So the model's input at step t is the stretch that begins at at(m, t).
 */

static inline double *at(workspace *m, int t) { return m->tape + (DEPTH - t) * BLOCK; }

/* Action a at step t: it ramps from the move at KNOT[t] to the next one. */
static inline double ramp(const double *moves, int t, int a) {
    const double *own = moves + KNOT[t] * ACTIONS + a;
    return RAMP[t] ? (1 - RAMP[t]) * own[0] + RAMP[t] * own[ACTIONS] : own[0];
}

/* Add factor times the slope of that in the moves. */
static inline void add_ramp(double *slopes, double factor, int t, int a) {
    slopes[KNOT[t] * ACTIONS + a] += factor * (1 - RAMP[t]);
    if (RAMP[t]) slopes[(KNOT[t] + 1) * ACTIONS + a] += factor * RAMP[t];
}

/* After the moves have changed by v, the path has by effects v + gaps. */
static void linearise(workspace *m) {
    for (int t = 0; t <= DEPTH; t++) {
        for (int s = 0; s < SENSORS; s++) at(m, t)[s] = reading_of(m->path[t][OWNER[s]], s);
        for (int a = 0; t < DEPTH && a < ACTIONS; a++) at(m, t)[OBSERVED + a] = ramp(m->moves, t, a);
    }
    for (int t = 0; t < DEPTH; t++) {
        for (int o = 0; o < OUTPUTS; o++) {
            double *effects = m->effects[t + 1][o], change = mean(m, PROCESSES + o, at(m, t), m->slopes);
            double gap = m->gaps[t][o] + change + m->load[o] - (m->path[t + 1][o] - m->path[t][o]);
            copy(effects, m->effects[t][o], MOVES);
            for (int lag = 0; lag <= HISTORY && lag <= t; lag++) {
                const double *slopes = m->slopes + lag * BLOCK;
                for (int s = 0; s < SENSORS; s++) {
                    double slope = slopes[s] * turning(at(m, t - lag), s);
                    add(effects, slope, m->effects[t - lag][OWNER[s]], REACH[t - lag]);
                    gap += slope * m->gaps[t - lag][OWNER[s]];
                }
                for (int a = 0; a < ACTIONS; a++) add_ramp(effects, slopes[OBSERVED + a], t - lag, a);
            }
            m->gaps[t + 1][o] = gap;
        }
    }
}

/* Add weight (residual + slopes v)^2 / 2, whose slopes are 0 outside of [first, end). */
static inline void add_square(
    workspace *m, double weight, double residual, const double *slopes, int first, int end) {
    add(m->program.gradient + first, weight * residual, slopes + first, end - first);
    for (int i = first; i < end; i++) {
        add(m->program.hessian[i] + first, weight * slopes[i], slopes + first, i + 1 - first);
    }
}

static inline double aim(workspace *m, int t, int k) {
    return SETPOINT[k] < 0 ? TARGET[k] : at(m, t)[SETPOINT[k]];
}

/* The step of action a at t, in its own unit. */
static inline double moved(workspace *m, int t, int a) {
    return HALF[a] * (at(m, t)[OBSERVED + a] - at(m, t)[BLOCK + OBSERVED + a]);
}

static void pose_cost(workspace *m, const double *last) {
    double *slopes = m->program.direction;
    fill((double *)m->program.hessian, 0, MOVES * MOVES);
    fill(m->program.gradient, 0, MOVES);
    for (int t = 0; t < DEPTH; t++) {
        for (int k = 0; k < TRACKED; k++) {
            int s = TRACKS[k], o = OWNER[s];
            double error = at(m, t + 1)[s] - aim(m, t, k), slope = turning(at(m, t + 1), s);
            double weight = WEIGHT[k] * (ABSOLUTE ? 1 / greater(fabs(error), TIP[k]) : 2);
            fill(slopes, 0, REACH[t + 1]);
            add(slopes, slope, m->effects[t + 1][o], REACH[t + 1]);
            error += slope * m->gaps[t + 1][o];
            add_square(m, DISCOUNT[t] * weight, error, slopes, 0, REACH[t + 1]);
        }
        for (int a = 0; MOVE_PENALTY > 0 && a < ACTIONS; a++) {
            int first = t ? KNOT[t - 1] * ACTIONS : 0;
            fill(slopes + first, 0, REACH[t + 1] - first);
            add_ramp(slopes, HALF[a], t, a);
            if (t) add_ramp(slopes, -HALF[a], t - 1, a);
            add_square(m, 2 * DISCOUNT[t] * MOVE_PENALTY, moved(m, t, a), slopes, first, REACH[t + 1]);
        }
    }
    /* A slight penalty on each change of action makes the program strictly convex. */
    double curvature[ACTIONS] = {0};
    for (int i = 0; i < MOVES; i++) curvature[i % ACTIONS] += m->program.hessian[i][i] + 1e-6 * UNIT;
    for (int i = 0; i < MOVES; i++) {
        double weight = SMOOTHING * curvature[i % ACTIONS] / KNOTS / SPAN[i / ACTIONS];
        int earlier = i - ACTIONS;
        m->changes[i] = m->moves[i] - (earlier >= 0 ? m->moves[earlier] : last ? last[i] : m->moves[i]);
        m->smoothing[i] = weight *= earlier < 0 && !last ? 1e-6 : 1;
        m->program.hessian[i][i] += weight, m->program.gradient[i] += weight * m->changes[i];
        if (earlier < 0) continue;
        m->program.hessian[earlier][earlier] += weight, m->program.hessian[i][earlier] -= weight;
        m->program.gradient[earlier] -= weight * m->changes[i];
    }
}

/* Limits are not to be kept by moves within a dead time, so those have no effect on them. */
static void pose_limits(workspace *m) {
    double std[OUTPUTS] = {0};
    for (int l = 0; l < LIMITS; l++) {
        int s = LIMITED[l], o = OWNER[s], known = std[o] > 0;
        for (int t = 0; !known && t < REACTION; t++) std[o] = greater(std[o], noisy_std(m, o, at(m, t)));
        for (int t = 0; t < DEPTH; t++) {
            double slope = LIMIT_SLOPE[l] * turning(at(m, t + 1), s);
            for (int i = 0; i < REACH[t + 1]; i++) {
                int felt = t >= FELT[o * MOVES + i];
                m->program.soft[t * LIMITS + l][i] = felt ? slope * m->effects[t + 1][o][i] : 0;
            }
            m->program.least[t * LIMITS + l] = backoff(at(m, t + 1), std, l)
                - margin(m->path[t + 1][o], l) - slope * m->gaps[t + 1][o];
        }
    }
}

/* The true cost on the linearised model, after `size` times the program's solution. */
static double merit(workspace *m, double size) {
    const double *v = m->program.solution;
    double cost = 0, shared = 0;
    for (int t = 0; t < DEPTH; t++) {
        for (int k = 0; k < TRACKED; k++) {
            int o = OWNER[TRACKS[k]];
            double change = m->gaps[t + 1][o] + size * dot(m->effects[t + 1][o], v, REACH[t + 1]);
            double error = reading_of(m->path[t + 1][o] + change, TRACKS[k]) - aim(m, t, k);
            cost += DISCOUNT[t] * WEIGHT[k] * fabs(error);
        }
        for (int a = 0; MOVE_PENALTY > 0 && a < ACTIONS; a++) {
            double move = moved(m, t, a) + size * HALF[a] * (ramp(v, t, a) - (t ? ramp(v, t - 1, a) : 0));
            cost += DISCOUNT[t] * MOVE_PENALTY * move * move;
        }
        for (int c = t * LIMITS; c < (t + 1) * LIMITS; c++) {
            double under = greater(m->program.least[c] - size * dot(m->program.soft[c], v, MOVES), 0);
            if (m->program.least[c] > 0) cost += PENALTY * under * under / 2;
            else shared = greater(shared, under);
        }
    }
    for (int i = 0; i < MOVES; i++) {
        double change = m->changes[i] + size * (v[i] - (i >= ACTIONS ? v[i - ACTIONS] : 0));
        cost += m->smoothing[i] * change * change / 2;
    }
    return cost + PENALTY * shared * shared / 2;
}

/* One Gauss-Newton step. It returns how far the first move went, or -1 if it failed. */
static double improve(workspace *m, const double *last) {
    double *low = m->program.low, *high = m->program.high, *v = m->program.solution;
    double began[ACTIONS], size = 1, furthest = 0;
    copy(began, m->moves, ACTIONS);
    for (int i = 0; i < MOVES; i++) {
        int a = i % ACTIONS;
        low[i] = last && RATED ? lesser(CODE_LOW[a], last[a]) : CODE_LOW[a];
        high[i] = last && RATED ? greater(CODE_HIGH[a], last[a]) : CODE_HIGH[a];
        if (!ABSOLUTE) continue; /* a line search must start from an allowed plan */
        m->moves[i] = clip(m->moves[i], low[i], high[i]);
        double from = i >= ACTIONS ? m->moves[i - ACTIONS] : last ? last[a] : m->moves[i];
        double most = RATE[a] * SPAN[i / ACTIONS];
        m->moves[i] = clip(m->moves[i], from - most, from + most);
    }
    linearise(m);
    pose_cost(m, last);
    pose_limits(m);
    for (int i = 0; i < MOVES; i++) {
        double most = i < ACTIONS && !last ? INFINITY : RATE[i % ACTIONS] * SPAN[i / ACTIONS];
        low[i] -= m->moves[i], low[MOVES + i] = -most - m->changes[i];
        high[i] -= m->moves[i], high[MOVES + i] = most - m->changes[i];
    }
    if (!minimise(m)) return -1;
    double least = INFINITY;
    for (int k = 0; ABSOLUTE && k < TRIALS; k++) {
        double cost = merit(m, STEP_SIZES[k]);
        if (cost < least) least = cost, size = STEP_SIZES[k];
    }
    add(m->moves, size, v, MOVES);
    for (int t = 1; t <= DEPTH; t++) {
        for (int o = 0; o < OUTPUTS; o++) {
            double value = m->path[t][o] + size * dot(m->effects[t][o], v, REACH[t]) + m->gaps[t][o];
            m->path[t][o] = clip(value, PATH_LOW[o], PATH_HIGH[o]);
        }
    }
    for (int a = 0; a < ACTIONS; a++) furthest = greater(furthest, fabs(m->moves[a] - began[a]));
    return furthest;
}

static void lay_out(workspace *m, const double *forecast) {
    copy(at(m, 0), m->belief, INPUTS);
    for (int t = 1; t <= DEPTH; t++) {
        const double *row = forecast ? forecast + (t - 1) * EXOGENOUS : 0;
        for (int j = 0; row && j < EXOGENOUS; j++) row = isfinite(row[j]) ? row : 0;
        if (!row) forecast = 0;
        copy(at(m, t) + SENSORS, row ? row : at(m, t - 1) + SENSORS, EXOGENOUS);
    }
}

/* Write the first code of a plan, and return its status. `held` stands in for an unknown `last`. */
static int plan(
    workspace *m, const double *forecast, const double *last, const double *held, double *code) {
    int rounds = m->has_plan && !ABSOLUTE ? 1 : SQP_ITERATIONS, status = 0;
    lay_out(m, forecast);
    for (int o = 0; o < OUTPUTS; o++) {
        double here = output_of(m->belief, o), apart = here - m->path[0][o];
        double turns = apart - wrapped(apart, o);
        for (int t = 1; t <= DEPTH; t++) m->path[t][o] = m->has_plan ? m->path[t][o] + turns : here;
        m->path[0][o] = here;
    }
    for (int i = 0; i < MOVES; i++) {
        m->moves[i] = m->has_plan ? m->codes[KNOT_STEP[i / ACTIONS]][i % ACTIONS] : held[i % ACTIONS];
    }
    for (m->has_plan = 0; rounds--;) {
        double went = improve(m, last);
        if (went < 0) {
            copy(code, last ? last : BEST_CODE, ACTIONS);
            return ${NAME}_HELD;
        }
        if (went < CONVERGED) break;
    }
    copy(code, m->moves, ACTIONS);
    for (int t = 0; t < DEPTH; t++) { /* shifted by a step, it is the next warm start */
        copy(m->path[t], m->path[t + 1], OUTPUTS);
        for (int a = 0; a < ACTIONS; a++) m->codes[t][a] = ramp(m->moves, t + 1 < DEPTH ? t + 1 : t, a);
        for (int l = 0; l < LIMITS; l++) {
            if (margin(m->path[t][OWNER[LIMITED[l]]], l) < 0) status = ${NAME}_LIMIT_NOT_KEPT;
        }
    }
    m->has_plan = 1;
    return status;
}
