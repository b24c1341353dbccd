/* The control under which, by the model, the plant comes to rest within its limits, and as near to
 * its set-points as those allow. It is a least-squares problem in the outputs, in units of their
 * spread, and the controls. */

enum { UNKNOWNS = OUTPUTS + ACTIONS };

typedef struct {
    double normal[UNKNOWNS * UNKNOWNS], shift[UNKNOWNS];
} least_squares;

static void add_row(least_squares *system, double weight, const double *row, double residual) {
    for (int i = 0; i < UNKNOWNS; i++) {
        add(system->normal + i * UNKNOWNS, weight * row[i], row, UNKNOWNS);
    }
    add(system->shift, weight * residual, row, UNKNOWNS);
}

/* The same for a row that has only the one `slope`, in unknown i. */
static void add_entry(least_squares *system, double weight, int i, double slope, double residual) {
    system->normal[i * UNKNOWNS + i] += weight * slope * slope;
    system->shift[i] += weight * slope * residual;
}

/* Leave the model's input in m->input, and add the rows that say: nothing changes there. */
static void add_rest(workspace *m, least_squares *system, const double *outputs,
    const double *control) {
    for (int lag = 0; lag <= HISTORY; lag++) {
        double *block = m->input + lag * BLOCK;
        copy(block, m->belief, OBSERVED);
        for (int s = 0; s < SENSORS; s++) block[s] = sensor_value(outputs[OUTPUT_OF[s]], s);
        for (int a = 0; a < ACTIONS; a++) {
            block[OBSERVED + a] = PIVOT[a] + gain(m, a) * (control[a] - PIVOT[a]);
        }
    }
    for (int o = 0; o < OUTPUTS; o++) {
        double row[UNKNOWNS] = {0};
        double change = change_of(m, o, m->input, m->slopes) + m->disturbance[o];
        for (int lag = 0; lag <= HISTORY; lag++) {
            const double *slopes = m->slopes + lag * BLOCK;
            for (int s = 0; s < SENSORS; s++) {
                row[OUTPUT_OF[s]] += slopes[s] * sensor_slope(m->input, s) * SPREAD[OUTPUT_OF[s]];
            }
            for (int a = 0; a < ACTIONS; a++) row[OUTPUTS + a] += slopes[OBSERVED + a] * gain(m, a);
        }
        add_row(system, 1 / (USUAL_CHANGE[o] * USUAL_CHANGE[o]), row, change);
    }
}

/* By Gauss-Newton steps. A limit or a bound that is passed once is taken to bind from then on. */
static void find_safe_control(workspace *m, double *control) {
    double outputs[OUTPUTS], targets[OUTPUTS], bounds[ACTIONS] = {0};
    int is_bound[ACTIONS] = {0};
    int is_binding[LIMITS + 1] = {0};
    for (int o = 0; o < OUTPUTS; o++) {
        outputs[o] = targets[o] = EXOGENOUS ? output_value(m->belief, o) : HOME[o];
    }
    for (int k = 0; k < TRACKED; k++) {
        int o = OUTPUT_OF[TRACKED_SENSOR[k]];
        if (!is_angle(o)) targets[o] = SETPOINT[k] < 0 ? TARGET[k] : m->belief[SETPOINT[k]];
    }
    copy(control, PIVOT, ACTIONS);

    for (int iteration = 0; iteration < SQP_ITERATIONS; iteration++) {
        least_squares system = {{0}, {0}};
        add_rest(m, &system, outputs, control);
        for (int a = 0; a < ACTIONS; a++) {
            if (!is_bound[a]) bounds[a] = clip(control[a], m->lowest[a], m->highest[a]);
            if (bounds[a] != control[a]) is_bound[a] = 1;
            add_entry(&system, is_bound[a], OUTPUTS + a, 1, control[a] - bounds[a]);
        }
        for (int l = 0; l < LIMITS; l++) {
            int o = OUTPUT_OF[LIMITED_SENSOR[l]];
            double slope = LIMIT_SLOPE[l] * sensor_slope(m->input, LIMITED_SENSOR[l]) * SPREAD[o];
            double slack = margin(m, outputs[o], l) - backoff(m->input, NOISE_STD, l);
            if (slack < 0) is_binding[l] = 1;
            add_entry(&system, is_binding[l] * LIMIT_WEIGHT, o, slope, slack);
        }
        for (int o = 0; o < OUTPUTS; o++) {
            add_entry(&system, AIM_WEIGHT[o], o, 1, (outputs[o] - targets[o]) / SPREAD[o]);
        }
        for (int i = 0; i < UNKNOWNS; i++) add_entry(&system, DAMPING, i, 1, 0);
        if (!cholesky(system.normal, UNKNOWNS)) break;
        solve_lower(system.normal, UNKNOWNS, system.shift, 0, UNKNOWNS);
        solve_transposed(system.normal, UNKNOWNS, system.shift, UNKNOWNS);
        for (int o = 0; o < OUTPUTS; o++) outputs[o] -= SPREAD[o] * system.shift[o];
        add(control, -1, system.shift + OUTPUTS, ACTIONS);
    }
    for (int a = 0; a < ACTIONS; a++) {
        control[a] = clip(isfinite(control[a]) ? control[a] : PIVOT[a], m->lowest[a], m->highest[a]);
    }
}
