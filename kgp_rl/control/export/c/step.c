/* One decision: estimate, plan, and put the plan to the guard. */

/* The controller that was recovered from the log: a PID, and a GP for what that leaves. */
static void follow_log(workspace *m, const double *proposed, double *code) {
    double now[OBSERVED];
    int fresh = !(m->has_reference && m->has_sent), overridden = !m->has_reference;
    for (int j = 0; j < OBSERVED; j++) now[j] = (m->belief[j] - LOG_CENTRE[j]) / LOG_SCALE[j];
    if (fresh) copy(m->standardised, now, OBSERVED);
    for (int a = 0; a < ACTIONS; a++) {
        const double *gains = LOG_GAINS + a * (2 * OBSERVED + 1), *starts = LOG_STARTS + a * (OBSERVED + 1);
        m->integral[a] = fresh ? starts[0] + dot(starts + 1, now, OBSERVED)
                               : LOG_DECAYS[a] * m->integral[a] + (1 - LOG_DECAYS[a]) * m->sent[a];
        double sum = gains[0] + m->integral[a] + dot(gains + 1, now, OBSERVED);
        for (int j = 0; j < OBSERVED; j++) sum += gains[1 + OBSERVED + j] * (now[j] - m->standardised[j]);
        if (LOG_HAS_GP) sum += mean(m, PROCESSES + OUTPUTS + a * LOG_HAS_GP, now, 0);
        code[a] = allowed(sum, a);
        overridden |= proposed && fabs(m->sent[a] - proposed[a]) > PROBE;
    }
    /* It takes over from what the actuators did, by an offset that fades. */
    double largest = 0;
    for (int a = 0; a < ACTIONS; a++) {
        double from = m->has_reference ? m->reference[a] : code[a];
        m->offset[a] = overridden ? m->sent[a] - from : FADING * m->offset[a];
        largest = greater(largest, fabs(m->offset[a]));
    }
    m->has_offset = m->has_sent && (overridden || (m->has_offset && largest > CONVERGED));
    copy(m->reference, code, ACTIONS), copy(m->standardised, now, OBSERVED);
    m->has_reference = 1;
    for (int a = 0; m->has_offset && a < ACTIONS; a++) code[a] = allowed(code[a] + m->offset[a], a);
}

/* Whether a limit is too near for a model that is not fully trusted. */
static int is_wary(workspace *m) {
    for (int l = 0; SHARE < 1 && l < LIMITS; l++) {
        int o = OWNER[LIMITED[l]];
        double here = output_of(m->belief, o), motion = wrapped(here - m->before[o], o);
        if (margin(here, l) < (SOUND ? 0 : backoff(m->belief, m->std, l))) return 1;
        if (!SOUND && margin(here + LONG_DEAD_TIME * motion, l) < 0) return 1;
    }
    return 0;
}

static int choose(workspace *m, const double *forecast, const double *proposed, const double *last,
    const double *held, double *code) {
    double reference[ACTIONS];
    int status = 0, knows = 1, remarks = ${NAME}_HELD;
    for (int l = 0; l < DECLARED; l++) {
        if (LIMIT_SLOPE[l] * m->belief[LIMITED[l]] + LIMIT_LEVEL[l] < 0) status = ${NAME}_LIMIT_NOT_KEPT;
    }
    for (int o = 0; o < OUTPUTS; o++) knows &= m->std[o] <= KNOWN[o];
    if (!knows) status |= ${NAME}_OUTSIDE_DATA;
    if (FOLLOWS_LOG) follow_log(m, proposed, reference);
    else copy(reference, m->has_sent ? m->sent : m->rest, ACTIONS);
    if (PLANS) remarks = plan(m, forecast, last, held, code);
    if (FOLLOWS_LOG || HAS_BASELINE) {
        int leaves = m->has_plan && SHARE > 0 && knows && !is_wary(m);
        for (int a = 0; a < ACTIONS; a++) {
            code[a] = leaves ? reference[a] + SHARE * (code[a] - reference[a]) : reference[a];
        }
        return status | (leaves ? remarks : ${NAME}_HANDED_BACK | (HAS_BASELINE ? ${NAME}_HELD : 0));
    }
    if (!is_wary(m)) m->retreat = LONG_DEAD_TIME;
    else if (m->retreat) {
        m->retreat--, status |= ${NAME}_HELD;
        for (int a = 0; a < ACTIONS; a++) code[a] = clip(m->rest[a], CODE_LOW[a], CODE_HIGH[a]);
    }
    return status | remarks;
}

static int decide(workspace *m, const double *observation, const double *forecast,
    const double *proposed, double *code) {
    int status = sense(m, observation);
    double held[ACTIONS];
    for (int a = 0; m->has_belief && a < ACTIONS; a++) {
        double guess = HISTORY ? m->belief[OBSERVED + a] : (CODE_LOW[a] + CODE_HIGH[a]) / 2;
        m->belief[OBSERVED + a] = held[a] = m->has_sent ? m->sent[a] : guess;
    }
    for (int o = 0; GUARDED && m->has_belief && o < OUTPUTS; o++) m->std[o] = noisy_std(m, o, m->belief);
    if (m->has_belief && !(status & (${NAME}_READING_WILD | ${NAME}_SENSOR_STUCK))) {
        return status | choose(m, forecast, proposed, m->has_sent || HISTORY ? held : 0, held, code);
    }
    /* The last action or, since a plan pushes against a stuck reading, the one before that. */
    copy(code, m->has_sent ? m->sent : m->rest, ACTIONS);
    for (int j = SENSORS - 1; j >= 0; j--) {
        if (m->columns[j].stuck) copy(code, m->columns[j].action, ACTIONS);
    }
    m->has_plan = 0;
    return status | ${NAME}_HELD;
}

void ${name}_reset(${name}_memory *memory) {
    for (unsigned long i = 0; i < sizeof *memory; i++) ((unsigned char *)memory)[i] = 0;
    for (int j = 0; j < OBSERVED; j++) {
        memory->columns[j].least = LEAST[j], memory->columns[j].greatest = GREATEST[j];
        memory->columns[j].last = NAN;
    }
    copy(memory->rest, IDLE, ACTIONS);
}

int ${name}_step(${name}_memory *memory, const double *observation, const double *forecast,
    const double *applied, double *action) {
    double proposed[ACTIONS], code[ACTIONS] = {0};
    int has_proposed = memory->has_sent;
    copy(proposed, memory->sent, ACTIONS);
    for (int a = 0; applied && a < ACTIONS; a++) applied = isfinite(applied[a]) ? applied : 0;
    for (int a = 0; applied && a < ACTIONS; a++) memory->sent[a] = clip(encoded(applied[a], a), -1, 1);
    if (applied && !has_proposed) copy(memory->rest, memory->sent, ACTIONS), memory->has_sent = 1;
    int status = decide(memory, observation, forecast, has_proposed ? proposed : 0, code);
    for (int a = 0; a < ACTIONS; a++) {
        double own = allowed(code[a], a), last = memory->sent[a];
        memory->sent[a] = memory->has_sent ? clip(own, last - RATE[a], last + RATE[a]) : own;
        action[a] = decoded(memory->sent[a], a);
        if (SINGLE) action[a] = (float)action[a];
    }
    memory->has_sent = 1;
    return status;
}
