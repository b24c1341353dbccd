/* The least v' hessian v / 2 + gradient' v, by Goldfarb and Idnani's dual active sets.
 *
 * Constraint c < MOVES bounds a variable, the next MOVES bound its change from the knot before, and
 * the rest are soft v + slack >= least. One that v = 0 breaks has a slack of its own, and the others
 * share one. A slack is its constraints' prices over PENALTY, so it is no variable.
 *
 * With hessian = L L', `white` is L' v, `rows` are the active constraints' normals times L^-T, and
 * `root` is the lower factor of their products.
 */

enum { HARD = 2 * MOVES, CONSTRAINTS = HARD + DEPTH * LIMITS, STRIDE = MOST_ACTIVE + 1 };

static inline int shares_slack(const workspace *m, int c) {
    return c >= HARD && !(m->program.least[c - HARD] > 0);
}

/* The constraint that is broken most, or -1. `side` is 1 for a lower bound and -1 for an upper. */
static int most_broken(workspace *m, int count, double *shortfall, double *side) {
    const double *v = m->program.solution;
    double shared = 0;
    int worst = -1;
    *shortfall = 1e-10;
    for (int c = 0; c < (RATED ? HARD : MOVES); c++) {
        int i = c < MOVES ? c : c - MOVES;
        double value = c >= MOVES + ACTIONS ? v[i] - v[i - ACTIONS] : v[i];
        double under = m->program.low[c] - value, over = value - m->program.high[c];
        if (greater(under, over) > *shortfall && !m->program.is_active[c]) {
            worst = c, *shortfall = greater(under, over), *side = under > over ? 1 : -1;
        }
    }
    for (int k = 0; k < count; k++) {
        if (shares_slack(m, m->program.active[k])) shared += m->program.prices[k] / PENALTY;
    }
    for (int c = HARD; c < CONSTRAINTS; c++) {
        if (m->program.is_active[c]) continue;
        int reach = REACH[(c - HARD) / (LIMITS ? LIMITS : 1) + 1];
        double under = m->program.least[c - HARD] - dot(m->program.soft[c - HARD], v, reach);
        if (shares_slack(m, c)) under -= shared;
        if (under > *shortfall) worst = c, *shortfall = under, *side = 1;
    }
    return worst;
}

/* Take out the k-th active constraint. The one at `count`, which is on its way in, moves up too. */
static void release(workspace *m, int k, int count) {
    double (*root)[STRIDE] = m->program.root;
    m->program.is_active[m->program.active[k]] = 0;
    for (int i = k; i < count; i++) {
        copy(m->program.rows[i], m->program.rows[i + 1], MOVES);
        copy(root[i], root[i + 1], i + 2 < count ? i + 2 : count);
        m->program.active[i] = m->program.active[i + 1];
        m->program.prices[i] = m->program.prices[i + 1];
    }
    for (int j = k; j < count - 1; j++) { /* Givens rotations make the factor triangular again */
        double a = root[j][j], b = 1 / root[j][j + 1], inverse = 1 / sqrt(a * a + b * b);
        root[j][j] = inverse, a *= inverse, b *= inverse;
        for (int i = j + 1; i < count - 1; i++) {
            double first = root[i][j], second = root[i][j + 1];
            root[i][j] = a * first + b * second, root[i][j + 1] = a * second - b * first;
        }
    }
}

/* It leaves the minimum in solution, or returns 0 if none is found within MOST_PIVOTS. */
static int minimise(workspace *m) {
    double *lower = (double *)m->program.hessian, *root = (double *)m->program.root;
    double *white = m->program.white, *prices = m->program.prices, *shifts = m->program.shifts;
    double shortfall = 0, side = 0;
    int count = 0, entering = -1;
    if (!factorise(lower, MOVES)) return 0;
    for (int c = 0; c < CONSTRAINTS; c++) m->program.is_active[c] = 0;
    for (int i = 0; i < MOVES; i++) white[i] = -m->program.gradient[i];
    forward(lower, MOVES, white, 0, MOVES);
    for (int pivot = 0; pivot < MOST_PIVOTS; pivot++) {
        double *row = m->program.rows[count], *products = root + count * STRIDE;
        if (entering < 0) {
            copy(m->program.solution, white, MOVES);
            backward(lower, MOVES, m->program.solution, MOVES);
            entering = most_broken(m, count, &shortfall, &side);
            if (entering < 0) return isfinite(dot(white, white, MOVES));
            int first = 0;
            if (entering >= HARD) copy(row, m->program.soft[entering - HARD], MOVES);
            else {
                fill(row, 0, MOVES);
                row[first = entering % MOVES] = side;
                if (entering >= MOVES + ACTIONS) row[first -= ACTIONS] = -side;
            }
            forward(lower, MOVES, row, first, MOVES);
            m->program.active[count] = entering, prices[count] = 0;
        }
        for (int k = 0; k < count; k++) {
            int both = shares_slack(m, entering) && shares_slack(m, m->program.active[k]);
            products[k] = dot(m->program.rows[k], row, MOVES) + both / PENALTY;
        }
        forward(root, STRIDE, products, 0, count);
        copy(shifts, products, count);
        backward(root, STRIDE, shifts, count);
        double size = dot(row, row, MOVES) + (entering >= HARD) / PENALTY;
        double room = size - dot(products, products, count);
        double length = room > 1e-12 * size && count < MOST_ACTIVE ? shortfall / room : INFINITY;
        int leaving = -1;
        for (int k = 0; k < count; k++) {
            if (shifts[k] > 0 && prices[k] < length * shifts[k]) {
                leaving = k, length = prices[k] / shifts[k];
            }
        }
        if (!isfinite(length)) return 0;
        add(white, length, row, MOVES);
        for (int k = 0; k < count; k++) add(white, -length * shifts[k], m->program.rows[k], MOVES);
        add(prices, -length, shifts, count);
        prices[count] += length, shortfall -= length * room;
        if (leaving >= 0) release(m, leaving, count--);
        else {
            products[count++] = 1 / sqrt(room), m->program.is_active[entering] = 1;
            entering = -1;
        }
    }
    return 0;
}
