/* The GPs, and the relation between sensors and outputs: a sine and a cosine are one angle. */

/* Leave the RBF at each of a GP's points in kernel, for the input x. */
static void smooth(workspace *m, const process *gp, const double *x) {
    const double *centres = NUMBERS + gp->centres, *values = NUMBERS + gp->entries;
    const int *starts = PLACES + gp->starts, *places = starts + gp->signals + 1;
    for (int s = 0; s < gp->signals; s++) {
        double sum = NUMBERS[gp->shifts + s];
        for (int i = starts[s]; i < starts[s + 1]; i++) sum += values[i] * x[places[i]];
        m->averages[s] = sum;
    }
    copy(m->kernel, NUMBERS + gp->squares, gp->points);
    for (int s = 0; s < gp->signals; s++) {
        add(m->kernel, m->averages[s], centres + s * gp->points, gp->points);
    }
    double own = dot(m->averages, m->averages, gp->signals) / 2;
    for (int p = 0; p < gp->points; p++) m->kernel[p] = exp(greater(m->kernel[p] - own, -60));
}

/* The posterior mean at x and, unless slopes is null, its gradient. */
static double mean(workspace *m, const process *gp, const double *x, double *slopes) {
    double linear = gp->level + dot(NUMBERS + gp->linear, x, gp->inputs), sum = 0;
    if (slopes) copy(slopes, NUMBERS + gp->linear, gp->inputs);
    if (!MOST_POINTS || !gp->points) return linear;
    smooth(m, gp, x);
    for (int p = 0; p < gp->points; p++) sum += m->kernel[p] *= NUMBERS[gp->weights + p];
    const int *starts = PLACES + gp->starts, *places = starts + gp->signals + 1;
    for (int s = 0; slopes && s < gp->signals; s++) {
        const double *centres = NUMBERS + gp->centres + s * gp->points;
        double pull = dot(m->kernel, centres, gp->points) - m->averages[s] * sum;
        for (int i = starts[s]; i < starts[s + 1]; i++) {
            slopes[places[i]] += pull * NUMBERS[gp->entries + i];
        }
    }
    return linear + sum;
}

/* The calibrated std of an output's change at x, with its noise. */
static double noisy_std(workspace *m, int output, const double *x) {
    const process *gp = PROCESSES + output;
    const double *row = NUMBERS + gp->whitener;
    int size = gp->points + INPUTS + 1;
    if (MOST_POINTS && gp->points) smooth(m, gp, x);
    for (int p = 0; p < gp->points; row += ++p) m->features[p] = dot(row, m->kernel, p + 1);
    copy(m->features + gp->points, x, INPUTS);
    m->features[size - 1] = 1;
    double variance = greater(gp->height - dot(m->features, m->features, gp->points), 0);
    for (int i = 0; i < gp->rank; row += size - i++) {
        double drawn = dot(row, m->features + i, size - i);
        variance += drawn * drawn;
    }
    double std = lesser(gp->scale * sqrt(variance), 1e30);
    return sqrt(std * std + NOISE[output] * NOISE[output]);
}

static inline int is_angle(int output) { return ANGLES && output >= OUTPUTS - ANGLES; }

static inline double output_of(const double *seen, int o) {
    return is_angle(o) ? atan2(seen[SINE[o]], seen[COSINE[o]]) : seen[SINE[o]];
}

/* A sensor's reading, at that value of the output that it belongs to. */
static inline double reading_of(double value, int s) {
    return !is_angle(OWNER[s]) ? value : SINE[OWNER[s]] == s ? sin(value) : cos(value);
}

/* Its derivative in that output, at the observation `seen`. */
static inline double turning(const double *seen, int s) {
    int o = OWNER[s];
    return !is_angle(o) ? 1 : SINE[o] == s ? seen[COSINE[o]] : -seen[SINE[o]];
}

/* A change of an output, the short way round. */
static inline double wrapped(double change, int o) {
    const double turn = 6.283185307179586;
    return is_angle(o) ? change - turn * floor(change / turn + 0.5) : change;
}

static inline double decoded(double code, int a) {
    double action = clip(MIDDLE[a] + HALF[a] * code, LOWEST[a], HIGHEST[a]);
    return WHOLE ? rint(action) : action;
}

static inline double encoded(double action, int a) {
    return (action - MIDDLE[a]) / (HALF[a] > 0 ? HALF[a] : 1);
}

/* The code of the nearest action. */
static inline double allowed(double code, int a) { return encoded(decoded(code, a), a); }

/* To a limit, if its output has that value. It is negative beyond it. */
static inline double margin(double value, int l) {
    return LIMIT_SLOPE[l] * reading_of(value, LIMITED[l]) + LIMIT_LEVEL[l];
}

/* The margin that a plan must keep, if one step is predicted to std. */
static inline double backoff(const double *seen, const double *std, int l) {
    int o = OWNER[LIMITED[l]];
    double slope = LIMIT_SLOPE[l] * turning(seen, LIMITED[l]);
    return BUFFER + TIGHTENING * fabs(slope * std[o] * GROWTH[o]);
}
