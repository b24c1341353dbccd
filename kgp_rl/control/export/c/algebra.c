/* Linear algebra. Loops go in fours, which compilers turn into vector instructions. */

static inline double lesser(double a, double b) { return a < b ? a : b; }
static inline double greater(double a, double b) { return a > b ? a : b; }
static inline double clip(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}

static inline void fill(double *to, double value, int n) {
    for (int i = 0; i < n; i++) to[i] = value;
}

static inline void clear(void *to, unsigned long bytes) {
    for (unsigned long i = 0; i < bytes; i++) ((unsigned char *)to)[i] = 0;
}

static inline void copy(double *to, const double *from, int n) {
    for (int i = 0; i < n; i++) to[i] = from[i];
}

static inline int all_finite(const double *x, int n) {
    for (int i = 0; i < n; i++) {
        if (!isfinite(x[i])) return 0;
    }
    return 1;
}

static inline double dot(const double *a, const double *b, int n) {
    double sums[4] = {0, 0, 0, 0};
    int i = 0;
    for (; i + 4 <= n; i += 4) {
        sums[0] += a[i] * b[i];
        sums[1] += a[i + 1] * b[i + 1];
        sums[2] += a[i + 2] * b[i + 2];
        sums[3] += a[i + 3] * b[i + 3];
    }
    double sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
    for (int left = 0; left < (n & 3); left++) sum += a[i + left] * b[i + left];
    return sum;
}

/* to += factor x */
static inline void add(double *restrict to, double factor, const double *restrict x, int n) {
    int i = 0;
    for (; i + 4 <= n; i += 4) {
        to[i] += factor * x[i];
        to[i + 1] += factor * x[i + 1];
        to[i + 2] += factor * x[i + 2];
        to[i + 3] += factor * x[i + 3];
    }
    for (int left = 0; left < (n & 3); left++) to[i + left] += factor * x[i + left];
}

/* A lower factor L is stored with its rows `stride` apart, and the reciprocals of its diagonal.
 * Solve L y = x in place, for an x that is 0 before `first`. */
static void solve_lower(const double *lower, int stride, double *x, int first, int n) {
    for (int i = first; i < n; i++) {
        const double *row = lower + i * stride;
        x[i] = (x[i] - dot(row + first, x + first, i - first)) * row[i];
    }
}

/* Solve L' y = x in place. */
static void solve_transposed(const double *lower, int stride, double *x, int n) {
    for (int i = n - 1; i >= 0; i--) {
        x[i] *= lower[i * stride + i];
        add(x, -x[i], lower + i * stride, i);
    }
}

/* Replace a matrix's lower triangle by its factor L. Return 0 unless it is positive definite. */
static int cholesky(double *lower, int n) {
    for (int j = 0; j < n; j++) {
        double *row = lower + j * n;
        double pivot = row[j] - dot(row, row, j);
        if (!(pivot > 0)) return 0;
        row[j] = 1 / sqrt(pivot);
        for (int i = j + 1; i < n; i++) {
            lower[i * n + j] = (lower[i * n + j] - dot(lower + i * n, row, j)) * row[j];
        }
    }
    return 1;
}
