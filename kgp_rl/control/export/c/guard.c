/* The fallback controller, and the guard that decides how far a plan may leave it. */

/* The controller that was fitted to the log: a PID, plus a GP for what that leaves. */
static void run_logged_controller(workspace *m, double *control) {
    double now[OBSERVED];
    int is_first = !(m->has_fallback && m->has_sent);
    for (int j = 0; j < OBSERVED; j++) now[j] = (m->belief[j] - LOG_CENTRE[j]) / LOG_SCALE[j];
    if (is_first) copy(m->standardised, now, OBSERVED);
    for (int a = 0; a < ACTIONS; a++) {
        const double *gains = LOG_GAINS + a * (2 * OBSERVED + 1);
        const double *start = LOG_INTEGRAL_START + a * (OBSERVED + 1);
        if (is_first) m->integral[a] = start[0] + dot(start + 1, now, OBSERVED);
        else m->integral[a] = LOG_DECAYS[a] * m->integral[a] + (1 - LOG_DECAYS[a]) * m->sent[a];
        double sum = gains[0] + m->integral[a] + dot(gains + 1, now, OBSERVED);
        for (int j = 0; j < OBSERVED; j++) {
            sum += gains[1 + OBSERVED + j] * (now[j] - m->standardised[j]);
        }
        if (LOG_HAS_GP) sum += mean(m, PROCESSES + OUTPUTS + a, now, 0);
        control[a] = allowed(sum, a);
    }
    copy(m->standardised, now, OBSERVED);
}

/* At the start, and after an override, the logged controller's `control` takes over from what the
 * actuators did, by an offset that fades. */
static void add_fading_offset(workspace *m, int overridden, double *control) {
    int takes_over = overridden || !m->has_fallback;
    double largest = 0;
    for (int a = 0; a < ACTIONS; a++) {
        double from = m->has_fallback ? m->fallback[a] : control[a];
        m->offset[a] = takes_over ? m->sent[a] - from : FADING * m->offset[a];
        largest = greater(largest, fabs(m->offset[a]));
    }
    m->has_offset = m->has_sent && (takes_over || (m->has_offset && largest > CONVERGED));
    copy(m->fallback, control, ACTIONS);
    m->has_fallback = 1;
    if (m->has_offset) {
        for (int a = 0; a < ACTIONS; a++) control[a] = allowed(control[a] + m->offset[a], a);
    }
}

/* Move the range out for a `last` control beyond those tried, in about a long dead time. */
static void widen_range(workspace *m, const double *last) {
    for (int a = 0; a < ACTIONS; a++) {
        double most = HALF_RANGE[a] > 0;
        double low = m->lowest[a] + (last[a] - REACH[a] - m->lowest[a]) / LONG_DEAD_TIME;
        double high = m->highest[a] + (last[a] + REACH[a] - m->highest[a]) / LONG_DEAD_TIME;
        m->lowest[a] = clip(low, -most, m->lowest[a]);
        m->highest[a] = clip(high, m->highest[a], most);
    }
}

/* Whether the model's std here is small enough to plan with. */
static int is_known(const workspace *m) {
    for (int o = 0; IS_GUARDED && o < OUTPUTS; o++) {
        if (!(m->std[o] <= KNOWN_STD[o])) return 0;
    }
    return 1;
}

static int breaks_declared_limit(const workspace *m) {
    for (int l = 0; l < DECLARED_LIMITS; l++) {
        if (LIMIT_SLOPE[l] * (m->belief[LIMITED_SENSOR[l]] - m->settings.limits[l]) < 0) return 1;
    }
    return 0;
}

/* Whether a limit is too near for a model that is not fully trusted. */
static int is_limit_too_near(const workspace *m) {
    if (PLAN_SHARE >= 1) return 0;
    for (int l = 0; l < LIMITS; l++) {
        int o = OUTPUT_OF[LIMITED_SENSOR[l]];
        double here = output_value(m->belief, o);
        if (IS_ACCURATE) { /* only the data are few */
            if (margin(m, here, l) < 0) return 1;
        } else { /* the dead time may be unknown, so the motion is carried on for a long one */
            double ahead = here + LONG_DEAD_TIME * wrapped(here - m->before[o], o);
            if (margin(m, here, l) < backoff(m->belief, m->std, l) || margin(m, ahead, l) < 0) return 1;
        }
    }
    return 0;
}

/* Go the trusted share of the way from the fallback's control to the plan's, which is in `control`.
 * A baseline is not exported, so the safe state stands in for it. */
static int guard_with_fallback(workspace *m, int overridden, int plan_status, double *control) {
    double fallback[ACTIONS];
    copy(fallback, control, ACTIONS); /* beside a baseline, the share is 1 */
    if (FOLLOWS_LOG) {
        run_logged_controller(m, fallback);
        add_fading_offset(m, overridden, fallback);
    }
    if (!(m->has_plan && PLAN_SHARE > 0 && is_known(m)) || is_limit_too_near(m)) {
        if (HAS_BASELINE) find_safe_control(m, control);
        else copy(control, fallback, ACTIONS);
        return HAS_BASELINE ? ${NAME}_HANDED_BACK | ${NAME}_HELD : ${NAME}_HANDED_BACK;
    }
    for (int a = 0; a < ACTIONS; a++) {
        control[a] = fallback[a] + PLAN_SHARE * (control[a] - fallback[a]);
    }
    return plan_status;
}

/* Near a limit, go back to the first control for a long dead time. */
static int guard_without_fallback(workspace *m, int plan_status, double *control) {
    if (!is_limit_too_near(m)) {
        m->retreat = LONG_DEAD_TIME;
    } else if (m->retreat) {
        m->retreat--;
        for (int a = 0; a < ACTIONS; a++) {
            control[a] = clip(m->first_control[a], CONTROL_LOW[a], CONTROL_HIGH[a]);
        }
        return plan_status | ${NAME}_HELD;
    }
    return plan_status;
}

/* Replace the plan's `control` by the one to send, and return the status. */
static int guard(workspace *m, int overridden, int plan_status, double *control) {
    int status = 0;
    if (breaks_declared_limit(m)) status |= ${NAME}_LIMIT_NOT_KEPT;
    if (!is_known(m)) status |= ${NAME}_OUTSIDE_DATA;
    if (FOLLOWS_LOG || HAS_BASELINE) {
        return status | guard_with_fallback(m, overridden, plan_status, control);
    }
    return status | guard_without_fallback(m, plan_status, control);
}
