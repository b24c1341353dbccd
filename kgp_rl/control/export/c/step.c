/* One decision: estimate, solve, guard. */

static int are_valid(const struct ${name}_settings *settings) {
    const double *limits = settings->limits;
    if (!all_finite(limits, DECLARED_LIMITS) || !all_finite(settings->prices, ACTIONS)) return 0;
    for (int l = 1; l < DECLARED_LIMITS; l++) {
        if (LIMITED_SENSOR[l] == LIMITED_SENSOR[l - 1] && limits[l - 1] >= limits[l]) return 0;
    }
    for (int k = 0; k < TRACKED; k++) {
        if (!(isfinite(settings->weights[k]) && settings->weights[k] >= 0)) return 0;
    }
    return dot(settings->weights, settings->weights, TRACKED) > 0;
}

static void copy_settings(struct ${name}_settings *to, const struct ${name}_settings *from) {
    copy(to->limits, from->limits, DECLARED_LIMITS);
    copy(to->weights, from->weights, TRACKED);
    copy(to->prices, from->prices, ACTIONS);
}

/* Accept the host's settings, or undo them. The penalty on limits grows with the weights. */
static void take_settings(workspace *m) {
    double now = 0;
    double exported = 0;
    if (are_valid(&m->settings)) copy_settings(&m->accepted, &m->settings);
    else copy_settings(&m->settings, &m->accepted);
    for (int k = 0; k < TRACKED; k++) {
        now = greater(now, weight_of(m, k));
        exported = greater(exported, BALANCE[k] * WEIGHT[k]);
    }
    m->cost_scale = now / exported;
}

/* Sum up the moves that an actuator has ignored while it stood still. */
static void note_ignored(workspace *m, int a, double applied) {
    double asked = m->sent[a] - m->stood[a];
    int is_still = fabs(applied - m->stood[a]) <= CONVERGED * fabs(asked);
    if (!is_still) m->ignored[a] = 0;
    else if (fabs(m->ignored[a]) <= WIDEST_BAND[a]) m->ignored[a] = asked; /* else in manual */
}

/* Take what the actuators did as the last control. Return whether they overrode what was sent. */
static int take_applied(workspace *m, const double *applied) {
    int overridden = 0;
    if (applied && all_finite(applied, ACTIONS)) {
        for (int a = 0; a < ACTIONS; a++) {
            double control = clip(encoded(applied[a], a), -1, 1);
            if (!m->has_sent) m->first_control[a] = control;
            else if (fabs(control - m->sent[a]) > PROBE) overridden = 1;
            if (m->has_stood) note_ignored(m, a, control);
            m->sent[a] = control;
        }
        m->has_sent = 1;
    } else {
        fill(m->ignored, 0, ACTIONS);
    }
    copy(m->stood, m->sent, ACTIONS);
    m->has_stood = m->has_sent;
    return overridden;
}

/* Complete the belief with the last control, or a guess at it, and find the std of holding that. */
static void complete_belief(workspace *m) {
    double *held = m->belief + OBSERVED;
    for (int a = 0; a < ACTIONS; a++) {
        if (m->has_sent) held[a] = m->sent[a];
        else if (!HISTORY) held[a] = (CONTROL_LOW[a] + CONTROL_HIGH[a]) / 2;
    }
    if (IS_GUARDED) {
        write_input(m);
        for (int o = 0; o < OUTPUTS; o++) m->std[o] = noisy_std(m, o, m->input);
    }
    if (MAY_WIDEN && (m->has_sent || HISTORY)) widen_range(m, held);
}

/* Write a plan's control with the moves that a dead band has swallowed, and return its status. */
static int plan(workspace *m, const double *forecast, double *control) {
    if (!MAY_PLAN || (m->has_failed && (FOLLOWS_LOG || HAS_BASELINE))) {
        m->has_plan = 0;
        return ${NAME}_HELD;
    }
    int status = solve(m, forecast, m->belief + OBSERVED, control);
    for (int a = 0; a < ACTIONS; a++) {
        int is_same_way = (control[a] - m->sent[a]) * m->ignored[a] > 0;
        if (is_same_way && fabs(m->ignored[a]) <= WIDEST_BAND[a]) control[a] += m->ignored[a];
    }
    return status;
}

/* Write the control, and return its status. */
static int decide(workspace *m, const double *observation, const double *forecast, int overridden,
    double *control) {
    int status = estimate(m, observation);
    if (!m->has_belief) {
        if (m->has_lost_belief) find_safe_control(m, control);
        else copy(control, last_control(m), ACTIONS);
        m->has_plan = 0;
        return status | ${NAME}_HELD;
    }
    complete_belief(m);
    int plan_status = plan(m, forecast, control);
    return status | guard(m, overridden, plan_status, control);
}

/* Keep the control within the rates, remember it, and write its action. */
static void send_control(workspace *m, const double *control, double *action) {
    for (int a = 0; a < ACTIONS; a++) {
        double next = allowed(control[a], a);
        if (m->has_sent) next = clip(next, m->sent[a] - RATE[a], m->sent[a] + RATE[a]);
        m->sent[a] = next;
        action[a] = decoded(next, a);
        if (IS_FLOAT32) action[a] = (float)action[a];
    }
    m->has_sent = 1;
}

void ${name}_reset(${name}_memory *memory) {
    clear(memory, sizeof *memory);
    for (int j = 0; j < OBSERVED; j++) memory->columns[j].last = NAN;
    fill(memory->weights, 1, ACTIONS);
    copy(memory->settings.limits, LIMIT, DECLARED_LIMITS);
    copy(memory->settings.weights, WEIGHT, TRACKED);
    copy(memory->settings.prices, PRICE, ACTIONS);
    take_settings(memory);
    copy(memory->lowest, CONTROL_LOW, ACTIONS);
    copy(memory->highest, CONTROL_HIGH, ACTIONS);
    copy(memory->first_control, IDLE_CONTROL, ACTIONS);
}

int ${name}_step(${name}_memory *memory, const double *observation, const double *forecast,
    const double *applied, double *action) {
    double control[ACTIONS] = {0};
    take_settings(memory);
    int overridden = take_applied(memory, applied);
    int status = decide(memory, observation, forecast, overridden, control);
    send_control(memory, control, action);
    return status;
}
