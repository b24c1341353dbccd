/* The cost of a plan, as a quadratic form in the variables v. */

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
    double before = t ? ramp(m->moves, t - 1, a) : at(m, 0)[BLOCK + OBSERVED + a];
    return HALF_RANGE[a] * (ramp(m->moves, t, a) - before);
}

static inline double weight_of(const workspace *m, int k) {
    return BALANCE[k] * m->settings.weights[k];
}

/* What a unit of control a costs in a step. */
static inline double price_of(const workspace *m, int a) {
    return BALANCE[TRACKED + a] * m->settings.prices[a] * HALF_RANGE[a];
}

/* An absolute error e is replaced by the parabola that touches it at e and at -e. */
static inline void add_tracking_cost(workspace *m, int t, int k) {
    double *slopes = m->residual_slopes;
    int s = TRACKED_SENSOR[k];
    int o = OUTPUT_OF[s];
    int end = MOVES_BEFORE[t + 1];
    double error = apart(at(m, t + 1)[s] - setpoint(m, t, k), s);
    double slope = sensor_slope(at(m, t + 1), s);
    double weight = weight_of(m, k) * (IS_ABSOLUTE ? 1 / greater(fabs(error), TIP[k]) : 2);
    fill(slopes, 0, end);
    add(slopes, slope, m->effects[t + 1][o], end);
    error += slope * m->defects[t + 1][o];
    add_square(&m->program, DISCOUNT[t] * weight, error, slopes, 0, end);
}

static inline void add_move_penalty(workspace *m, int t, int a) {
    double *slopes = m->residual_slopes;
    double weight = 2 * DISCOUNT[t] * MOVE_PENALTY[a];
    int first = t ? first_cause(LAST_KNOT[t - 1] * ACTIONS) : 0;
    int end = MOVES_BEFORE[t + 1];
    fill(slopes + first, 0, end - first);
    add_ramp(m, slopes, HALF_RANGE[a], t, a);
    if (t) add_ramp(m, slopes, -HALF_RANGE[a], t - 1, a);
    add_square(&m->program, weight, action_change(m, t, a), slopes, first, end);
}

/* An unstable plant's cost beyond the plan is half the sum of the squares of some numbers. Return
 * the k-th, and write its slopes in v. */
static double tail_number(workspace *m, int k, double *slopes) {
    double value = TAIL_OFFSET[k];
    fill(slopes, 0, MOVES);
    for (int t = DEPTH - 1; t <= DEPTH; t++) {
        const double *row = (t < DEPTH ? TAIL_BEFORE : TAIL_AFTER) + k * STEP;
        for (int o = 0; o < OUTPUTS; o++) {
            double from_home = m->path[DEPTH][o] - TAIL_HOME[o];
            const double *follows = TAIL_FOLLOWS + o * STEP + OUTPUTS;
            if (is_dial(o)) from_home -= dot(follows, at(m, DEPTH - 1), INPUTS);
            double turns = from_home - wrapped(from_home, o);
            value += row[o] * (m->path[t][o] - turns);
        }
        value += dot(row + OUTPUTS, at(m, t), INPUTS);
        add_step(m, slopes, &value, row, t);
    }
    return value;
}

/* Besides its cost, a plan pays for the squares of these: each move's increment over the one
 * before, and then how far each move of a spare actuator is from its mean in the data. */
enum { PENALISED = MOVES + HAS_SPARE * MOVES };

/* Write the k-th one's slopes in v, up to its move, and return where they begin. */
static int penalised_slopes(const workspace *m, int k, double *slopes) {
    int i = k % MOVES;
    int earlier = k < MOVES && i >= ACTIONS ? i - ACTIONS : i;
    int first = first_cause(earlier);
    fill(slopes + first, 0, i + 1 - first);
    add_move(&m->program, slopes, 1, i);
    if (earlier < i) add_move(&m->program, slopes, -1, earlier);
    return first;
}

/* Each price is a share of the cost's mean curvature in that action. */
static void add_penalties(workspace *m, const double *last) {
    double own[ACTIONS] = {0};
    int has_prices = dot(m->settings.prices, m->settings.prices, ACTIONS) > 0;
    for (int i = MOVES - LATE_KNOTS * ACTIONS; i < MOVES; i++) {
        own[i % ACTIONS] += (m->program.hessian[i][i] + 1e-6 * COST_UNIT * m->cost_scale) / LATE_KNOTS;
    }
    for (int k = 0; k < PENALISED; k++) {
        int i = k % MOVES;
        int a = i % ACTIONS;
        m->prices[k] = dot(SHARING + a * ACTIONS, own, ACTIONS);
        if (k < MOVES) {
            m->penalised[k] = m->moves[i] - preceding(m, last, i);
            m->prices[k] *= SMOOTHING / KNOT_SPACING[i / ACTIONS];
            if (i < ACTIONS && !last) m->prices[k] *= 1e-6; /* the first move is then all but free */
        } else {
            m->penalised[k] = m->moves[i] - PIVOT[a];
            m->prices[k] *= has_prices ? 0 : PULL[a];
        }
        int first = penalised_slopes(m, k, m->residual_slopes);
        add_square(&m->program, m->prices[k], m->penalised[k], m->residual_slopes, first, i + 1);
    }
}

static void build_cost(workspace *m, const double *last) {
    fill((double *)m->program.hessian, 0, MOVES * MOVES);
    fill(m->program.gradient, 0, MOVES);
    for (int t = 0; t < DEPTH; t++) {
        for (int k = 0; k < TRACKED; k++) add_tracking_cost(m, t, k);
        for (int a = 0; a < ACTIONS; a++) {
            if (PRICES_MOVES) add_move_penalty(m, t, a);
            double price = DISCOUNT[t] * price_of(m, a);
            if (price != 0) add_ramp(m, m->program.gradient, price, t, a);
        }
    }
    add_penalties(m, last);
    for (int k = 0; k < TAIL_ROWS; k++) {
        double value = tail_number(m, k, m->residual_slopes);
        double weight = DISCOUNT[DEPTH - 1] * m->cost_scale;
        add_square(&m->program, weight, value, m->residual_slopes, 0, MOVES);
    }
}
