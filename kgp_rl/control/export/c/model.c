/* The model: its GPs, its angles, its normalised actions and its limits.
 *
 * An output is what one GP predicts: a sensor, or an angle whose sine and cosine are two sensors.
 * A dial is an angle that is read as one sensor, with a period.
 * From here on, o counts the outputs, s the sensors, j the observation's columns, a the actions,
 * l the limits and t the steps of a plan.
 */

typedef ${name}_memory workspace;

#define TAU 6.283185307179586

static inline int is_angle(int o) { return ANGLES && o >= OUTPUTS - ANGLES; }

static inline int is_dial(int o) { return DIALS && o >= OUTPUTS - DIALS; }

static inline double output_value(const double *observation, int o) {
    if (!is_angle(o) || is_dial(o)) return observation[SINE[o]];
    return atan2(observation[SINE[o]], observation[COSINE[o]]);
}

/* A sensor's reading, at this value of its output. */
static inline double sensor_value(double output, int s) {
    int o = OUTPUT_OF[s];
    if (!is_angle(o)) return output;
    if (!is_dial(o)) return SINE[o] == s ? sin(output) : cos(output);
    double origin = ORIGIN[o - (OUTPUTS - DIALS)];
    return isnan(origin) ? output : output - TURN[o] * floor((output - origin) / TURN[o]);
}

/* The derivative of that reading in its output, at this observation. */
static inline double sensor_slope(const double *observation, int s) {
    int o = OUTPUT_OF[s];
    if (!is_angle(o) || is_dial(o)) return 1;
    return SINE[o] == s ? observation[COSINE[o]] : -observation[SINE[o]];
}

/* A change of an output, the short way round. */
static inline double wrapped(double change, int o) {
    return is_angle(o) ? change - TURN[o] * floor(change / TURN[o] + 0.5) : change;
}

/* The same for a difference of two readings of sensor s. */
static inline double apart(double difference, int s) {
    return is_dial(OUTPUT_OF[s]) ? wrapped(difference, OUTPUT_OF[s]) : difference;
}

/* Leave the GP's signals at the input x in m->signals, and its RBF at each point in m->kernel. */
static void evaluate_kernel(workspace *m, const process *gp, const double *x) {
    const double *centres = NUMBERS + gp->centres;
    const double *entries = NUMBERS + gp->entries;
    const int *starts = INDICES + gp->pattern;
    const int *columns = starts + gp->signals + 1;
    for (int k = 0; k < gp->signals; k++) {
        double sum = NUMBERS[gp->shifts + k];
        for (int i = starts[k]; i < starts[k + 1]; i++) sum += entries[i] * x[columns[i]];
        m->signals[k] = sum;
    }
    copy(m->kernel, NUMBERS + gp->squares, gp->points);
    for (int k = 0; k < gp->signals; k++) {
        add(m->kernel, m->signals[k], centres + k * gp->points, gp->points);
    }
    double half_square = dot(m->signals, m->signals, gp->signals) / 2;
    for (int p = 0; p < gp->points; p++) {
        m->kernel[p] = exp(greater(m->kernel[p] - half_square, -60)); /* subnormals are slow */
    }
}

/* The posterior mean at x. Unless `slopes` is null, its gradient is written there. */
static double mean(workspace *m, const process *gp, const double *x, double *slopes) {
    double linear = gp->level + dot(NUMBERS + gp->linear, x, gp->inputs);
    if (slopes) copy(slopes, NUMBERS + gp->linear, gp->inputs);
    if (!MOST_POINTS || !gp->points) return linear;

    evaluate_kernel(m, gp, x);
    double sum = 0;
    for (int p = 0; p < gp->points; p++) {
        m->kernel[p] *= NUMBERS[gp->weights + p];
        sum += m->kernel[p];
    }
    if (slopes) {
        const int *starts = INDICES + gp->pattern;
        const int *columns = starts + gp->signals + 1;
        for (int k = 0; k < gp->signals; k++) {
            const double *centres = NUMBERS + gp->centres + k * gp->points;
            double in_signal = dot(m->kernel, centres, gp->points) - m->signals[k] * sum;
            for (int i = starts[k]; i < starts[k + 1]; i++) {
                slopes[columns[i]] += in_signal * NUMBERS[gp->entries + i];
            }
        }
    }
    return linear + sum;
}

/* The model's input x, and then the dials' sines, their cosines and their past changes. */
static const double *extended(workspace *m, const double *x) {
    if (!DIALS) return x;
    copy(m->extended, x, INPUTS);
    for (int o = OUTPUTS - DIALS; o < OUTPUTS; o++) {
        double *own = m->extended + INPUTS + o - (OUTPUTS - DIALS);
        const double *reading = x + SINE[o];
        own[0] = sin(reading[0] * (TAU / TURN[o]));
        own[DIALS] = cos(reading[0] * (TAU / TURN[o]));
        for (int lag = 0; lag < MEMORY; lag++, reading += BLOCK) {
            own[(2 + lag) * DIALS] = wrapped(reading[0] - reading[BLOCK], o);
        }
    }
    return m->extended;
}

/* The predicted change of an `output`. Unless `slopes` is null, its gradient is written there. */
static double change_of(workspace *m, int output, const double *x, double *slopes) {
    if (!DIALS || !slopes) return mean(m, PROCESSES + output, extended(m, x), slopes);
    double change = mean(m, PROCESSES + output, extended(m, x), m->extended_slopes);
    copy(slopes, m->extended_slopes, INPUTS);
    for (int o = OUTPUTS - DIALS; o < OUTPUTS; o++) {
        const double *own = m->extended + INPUTS + o - (OUTPUTS - DIALS);
        const double *in_own = m->extended_slopes + (own - m->extended);
        double *in_reading = slopes + SINE[o];
        in_reading[0] += (in_own[0] * own[DIALS] - in_own[DIALS] * own[0]) * (TAU / TURN[o]);
        for (int lag = 0; lag < MEMORY; lag++, in_reading += BLOCK) {
            in_reading[0] += in_own[(2 + lag) * DIALS];
            in_reading[BLOCK] -= in_own[(2 + lag) * DIALS];
        }
    }
    return change;
}

/* The calibrated std of an output's change at x, with its noise. */
static double noisy_std(workspace *m, int o, const double *x) {
    const process *gp = PROCESSES + o;
    const double *row = NUMBERS + gp->triangles;
    int size = gp->points + FEATURES + 1;
    x = extended(m, x);

    /* The features are the whitened kernel, x and 1. */
    if (MOST_POINTS && gp->points) evaluate_kernel(m, gp, x);
    for (int p = 0; p < gp->points; p++) {
        m->features[p] = dot(row, m->kernel, p + 1);
        row += p + 1;
    }
    copy(m->features + gp->points, x, FEATURES);
    m->features[size - 1] = 1;

    /* The variance that the points do not span, plus that of the features' weights. */
    double variance = greater(gp->height - dot(m->features, m->features, gp->points), 0);
    for (int i = 0; i < gp->rank; i++) {
        double deviation = dot(row, m->features + i, size - i);
        variance += deviation * deviation;
        row += size - i;
    }
    double std = lesser(gp->scale * sqrt(variance), 1e30);
    return sqrt(std * std + NOISE_STD[o] * NOISE_STD[o]);
}

/* The action that is nearest to a control. */
static inline double decoded(double control, int a) {
    double action = clip(ACTION_MIDDLE[a] + HALF_RANGE[a] * control, ACTION_LOW[a], ACTION_HIGH[a]);
    return IS_INTEGER ? rint(action) : action;
}

static inline double encoded(double action, int a) {
    return (action - ACTION_MIDDLE[a]) / (HALF_RANGE[a] > 0 ? HALF_RANGE[a] : 1);
}

/* The control of that nearest action. */
static inline double allowed(double control, int a) { return encoded(decoded(control, a), a); }

static inline const double *last_control(const workspace *m) {
    return m->has_sent ? m->sent : m->first_control;
}

/* The margin to a limit, at this value of its output. It is negative beyond the limit. */
static inline double margin(const workspace *m, double output, int l) {
    double limit = l < DECLARED_LIMITS ? m->settings.limits[l] : LIMIT[l];
    return LIMIT_SLOPE[l] * (sensor_value(output, LIMITED_SENSOR[l]) - limit);
}

/* The margin that a plan must keep, if one step's prediction has this std. */
static inline double backoff(const double *observation, const double *std, int l) {
    int o = OUTPUT_OF[LIMITED_SENSOR[l]];
    double slope = LIMIT_SLOPE[l] * sensor_slope(observation, LIMITED_SENSOR[l]);
    return BUFFER + TIGHTENING * fabs(slope * std[o] * GROWTH[o]);
}
