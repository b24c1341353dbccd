/* The least v' hessian v / 2 + gradient' v, by Goldfarb and Idnani's dual active-set method.
 *
 * Constraint c < MOVES keeps the change of a move between `low` and `high`, and the next MOVES do
 * so for its difference from the knot before. Those changes are v or, if the plant is unstable,
 * feedback v. The rest are soft: soft v + slack >= least. One that v = 0 violates
 * has a slack of its own, and the others share one. A slack costs `penalty` slack^2 / 2, so it
 * equals its constraints' multipliers over `penalty`, and needs no variable.
 *
 * With hessian = L L', `whitened` is L' v, `normals` are those of the active constraints times
 * L^-T, and `factor` is the lower factor of their products. `count` constraints are active, and the
 * one that is entering comes after them.
 */

typedef struct ${name}_program quadratic_program;

enum { HARD = 2 * MOVES, CONSTRAINTS = HARD + DEPTH * LIMITS, STRIDE = MOST_ACTIVE + 1 };

typedef struct {
    int constraint; /* -1 for none */
    double amount;
    double side; /* 1 for a lower bound, and -1 for an upper one */
} violation;

static inline int shares_slack(const quadratic_program *qp, int c) {
    return c >= HARD && !(qp->least[c - HARD] > 0);
}

/* Add factor times the slopes of move i in v. They are 0 after i, and before first_cause(i). */
static inline void add_move(const quadratic_program *qp, double *slopes, double factor, int i) {
    if (IS_UNSTABLE) add(slopes, factor, qp->feedback[i % FEEDBACK_ROWS], i + 1);
    else slopes[i] += factor;
}

static inline int first_cause(int i) { return IS_UNSTABLE ? 0 : i; }

/* Find the changes of the moves, for the solution so far. */
static void find_changes(quadratic_program *qp) {
    copy(qp->changes, qp->solution, MOVES);
    for (int i = 0; IS_UNSTABLE && i < FEEDBACK_ROWS; i++) {
        qp->changes[i] = dot(qp->feedback[i], qp->solution, i + 1);
    }
}

static violation largest_violation(const quadratic_program *qp, int count) {
    const double *v = qp->solution;
    const double *changes = qp->changes;
    violation worst = {-1, 1e-10, 0};
    for (int c = 0; c < (HAS_RATES ? HARD : MOVES); c++) {
        int i = c < MOVES ? c : c - MOVES;
        double value = c >= MOVES + ACTIONS ? changes[i] - changes[i - ACTIONS] : changes[i];
        double under = qp->low[c] - value;
        double over = value - qp->high[c];
        if (greater(under, over) > worst.amount && !qp->is_active[c]) {
            worst = (violation){c, greater(under, over), under > over ? 1 : -1};
        }
    }
    double shared_slack = 0;
    for (int k = 0; k < count; k++) {
        if (shares_slack(qp, qp->active[k])) shared_slack += qp->multipliers[k] / qp->penalty;
    }
    for (int c = HARD; c < CONSTRAINTS; c++) {
        if (qp->is_active[c]) continue;
        int t = (c - HARD) / (LIMITS ? LIMITS : 1);
        double under = qp->least[c - HARD] - dot(qp->soft[c - HARD], v, MOVES_BEFORE[t + 1]);
        if (shares_slack(qp, c)) under -= shared_slack;
        if (under > worst.amount) worst = (violation){c, under, 1};
    }
    return worst;
}

/* Put a violated constraint after the active ones, with a multiplier of 0. */
static void begin_entering(quadratic_program *qp, int count, violation entering) {
    double *normal = qp->normals[count];
    int c = entering.constraint;
    int first = 0; /* the normal is 0 before this */
    if (c >= HARD) {
        copy(normal, qp->soft[c - HARD], MOVES);
    } else {
        int i = c % MOVES;
        int earlier = c >= MOVES + ACTIONS ? i - ACTIONS : i;
        first = first_cause(earlier);
        fill(normal, 0, MOVES);
        add_move(qp, normal, entering.side, i);
        if (earlier < i) add_move(qp, normal, -entering.side, earlier);
    }
    solve_lower((double *)qp->hessian, MOVES, normal, first, MOVES);
    qp->active[count] = c;
    qp->multipliers[count] = 0;
}

/* Find the entering constraint's row of `factor`, and `dual_direction`: how fast the active
 * multipliers fall as the entering one rises. */
static void find_dual_direction(quadratic_program *qp, int count) {
    const double *factor = (double *)qp->factor;
    double *row = qp->factor[count];
    for (int k = 0; k < count; k++) {
        row[k] = dot(qp->normals[k], qp->normals[count], MOVES);
        if (shares_slack(qp, qp->active[count]) && shares_slack(qp, qp->active[k])) {
            row[k] += 1 / qp->penalty;
        }
    }
    solve_lower(factor, STRIDE, row, 0, count);
    copy(qp->dual_direction, row, count);
    solve_transposed(factor, STRIDE, qp->dual_direction, count);
}

/* The active constraint whose multiplier reaches 0 first, or -1 if none does within `length`.
 * It shortens `length` to that point. */
static int first_to_leave(const quadratic_program *qp, int count, double *length) {
    int leaving = -1;
    for (int k = 0; k < count; k++) {
        double fall = qp->dual_direction[k];
        if (fall > 0 && qp->multipliers[k] < *length * fall) {
            leaving = k;
            *length = qp->multipliers[k] / fall;
        }
    }
    return leaving;
}

/* Raise the entering multiplier by `length`, while the active constraints stay on their bounds. */
static void raise_multiplier(quadratic_program *qp, int count, double length) {
    add(qp->whitened, length, qp->normals[count], MOVES);
    for (int k = 0; k < count; k++) {
        add(qp->whitened, -length * qp->dual_direction[k], qp->normals[k], MOVES);
    }
    add(qp->multipliers, -length, qp->dual_direction, count);
    qp->multipliers[count] += length;
}

/* Take out the k-th active constraint. Those after it move up, and so does the entering one. */
static void release(quadratic_program *qp, int count, int k) {
    double (*factor)[STRIDE] = qp->factor;
    qp->is_active[qp->active[k]] = 0;
    for (int i = k; i < count; i++) {
        copy(qp->normals[i], qp->normals[i + 1], MOVES);
        copy(factor[i], factor[i + 1], i + 2 < count ? i + 2 : count);
        qp->active[i] = qp->active[i + 1];
        qp->multipliers[i] = qp->multipliers[i + 1];
    }
    /* Givens rotations make the factor triangular again. */
    for (int j = k; j < count - 1; j++) {
        double diagonal = factor[j][j];
        double beyond = 1 / factor[j][j + 1];
        double inverse = 1 / sqrt(diagonal * diagonal + beyond * beyond);
        double cosine = diagonal * inverse;
        double sine = beyond * inverse;
        factor[j][j] = inverse;
        for (int i = j + 1; i < count - 1; i++) {
            double first = factor[i][j];
            double second = factor[i][j + 1];
            factor[i][j] = cosine * first + sine * second;
            factor[i][j + 1] = cosine * second - sine * first;
        }
    }
}

/* Leave the minimiser in `solution`. Return 0 if none is found within MOST_PIVOTS. */
static int minimise(quadratic_program *qp) {
    double *lower = (double *)qp->hessian;
    violation entering = {-1, 0, 0};
    int count = 0;

    /* Start from the minimiser without constraints. */
    if (!cholesky(lower, MOVES)) return 0;
    for (int c = 0; c < CONSTRAINTS; c++) qp->is_active[c] = 0;
    for (int i = 0; i < MOVES; i++) qp->whitened[i] = -qp->gradient[i];
    solve_lower(lower, MOVES, qp->whitened, 0, MOVES);

    for (int pivot = 0; pivot < MOST_PIVOTS; pivot++) {
        if (entering.constraint < 0) {
            copy(qp->solution, qp->whitened, MOVES);
            solve_transposed(lower, MOVES, qp->solution, MOVES);
            find_changes(qp);
            entering = largest_violation(qp, count);
            if (entering.constraint < 0) return isfinite(dot(qp->whitened, qp->whitened, MOVES));
            begin_entering(qp, count, entering);
        }
        find_dual_direction(qp, count);

        /* Per unit of its multiplier, the violation falls by the square of the part of its normal
         * that the active ones do not span. */
        double square = dot(qp->normals[count], qp->normals[count], MOVES);
        if (entering.constraint >= HARD) square += 1 / qp->penalty;
        double unspanned = square - dot(qp->factor[count], qp->factor[count], count);
        int independent = unspanned > 1e-12 * square && count < MOST_ACTIVE;
        double length = independent ? entering.amount / unspanned : INFINITY;
        int leaving = first_to_leave(qp, count, &length);
        if (!isfinite(length)) return 0;
        raise_multiplier(qp, count, length);
        entering.amount -= length * unspanned;

        if (leaving >= 0) {
            release(qp, count, leaving);
            count--;
        } else {
            qp->factor[count][count] = 1 / sqrt(unspanned);
            qp->is_active[entering.constraint] = 1;
            entering.constraint = -1;
            count++;
        }
    }
    return 0;
}
