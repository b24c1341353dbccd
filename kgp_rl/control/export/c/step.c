/* One decision: estimate, solve, guard. */

/* Take what the actuators did as the last control. Return whether they overrode what was sent. */
static int take_applied(workspace *m, const double *applied) {
    int overridden = 0;
    if (!applied || !all_finite(applied, ACTIONS)) return 0;
    for (int a = 0; a < ACTIONS; a++) {
        double control = clip(encoded(applied[a], a), -1, 1);
        if (!m->has_sent) m->first_control[a] = control;
        else if (fabs(control - m->sent[a]) > PROBE) overridden = 1;
        m->sent[a] = control;
    }
    m->has_sent = 1;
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
        for (int o = 0; o < OUTPUTS; o++) m->std[o] = noisy_std(m, o, m->belief);
    }
}

/* The last control or, since a plan pushes against a stuck reading, the one from before that. */
static const double *control_to_hold(const workspace *m) {
    for (int s = 0; s < SENSORS; s++) {
        if (m->columns[s].stuck) return m->columns[s].control;
    }
    return last_control(m);
}

/* Write the control, and return its status. */
static int decide(workspace *m, const double *observation, const double *forecast, int overridden,
    double *control) {
    int status = estimate(m, observation);
    if (m->has_belief) complete_belief(m);
    if (!m->has_belief || (status & (${NAME}_READING_WILD | ${NAME}_SENSOR_STUCK))) {
        copy(control, control_to_hold(m), ACTIONS);
        m->has_plan = 0;
        return status | ${NAME}_HELD;
    }
    int plan_status = MAY_PLAN ? solve(m, forecast, m->belief + OBSERVED, control) : ${NAME}_HELD;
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
    for (unsigned long i = 0; i < sizeof *memory; i++) ((unsigned char *)memory)[i] = 0;
    for (int j = 0; j < OBSERVED; j++) {
        memory->columns[j].least = DATA_LOW[j];
        memory->columns[j].greatest = DATA_HIGH[j];
        memory->columns[j].last = NAN;
    }
    copy(memory->first_control, IDLE_CONTROL, ACTIONS);
}

int ${name}_step(${name}_memory *memory, const double *observation, const double *forecast,
    const double *applied, double *action) {
    double control[ACTIONS] = {0};
    int overridden = take_applied(memory, applied);
    int status = decide(memory, observation, forecast, overridden, control);
    send_control(memory, control, action);
    return status;
}
