/* A controller that kgp-rl has learned, as C99. It needs math.h, and has no heap or global state.
 *
$usage
 */
#ifndef ${NAME}_INCLUDED
#define ${NAME}_INCLUDED

#ifdef __cplusplus
extern "C" {
#endif

#define ${NAME}_OBSERVATIONS $OBSERVED
#define ${NAME}_ACTIONS $ACTIONS
#define ${NAME}_EXOGENOUS $EXOGENOUS /* the columns of a forecast */
#define ${NAME}_AHEAD $DEPTH /* the rows of a forecast */
$sampling
/* ${name}_step returns 0 if all is well, and otherwise a sum of these flags. */
$statuses

/* What the host may change between two steps, in memory.settings. ${name}_reset sets them as they
 * were exported. A step undoes a change that has a number that is not finite, a negative weight, no
 * positive weight, or a lower limit that is not under its upper one. */
struct ${name}_settings {
    double limits[$DECLARED_LIMITS + 1]; /* the last is spare, as C has no empty arrays */
    double weights[$TRACKED];
    double prices[$ACTIONS]; /* of a unit of each action */
};

/* All other fields of these structs are private. A control is an action, scaled to [-1, 1]. */

/* What is remembered of one column of the observation. */
struct ${name}_column {
    double last;
    double change; /* the size of its last change, not counting exact repeats */
    double repeats; /* since that change */
    double innovation_sum; /* over those repeats */
    double outage; /* the steps for which it has been unusable */
    int surprising, outlying, stuck;
};

/* The test for a changed response to the actions. */
struct ${name}_trial {
    double absorbed[$OUTPUTS][$SHIFTS * $ACTIONS]; /* of each weight's effect, by the disturbance */
    double mean[$SHIFTS * $ACTIONS + $OUTPUTS]; /* the change of the weights, and the loads */
    double covariance[$SHIFTS * $ACTIONS + $OUTPUTS][$SHIFTS * $ACTIONS + $OUTPUTS];
    double load[$OUTPUTS], load_variance[$OUTPUTS]; /* if the response has not changed */
    double evidence, unexplained[$OUTPUTS];
    int accepted;
};

/* A quadratic program, and the room for solving it. */
struct ${name}_program {
    double hessian[$MOVES][$MOVES], gradient[$MOVES];
    double feedback[$FEEDBACK_ROWS][$MOVES], changes[$MOVES];
    double low[2 * $MOVES], high[2 * $MOVES];
    double soft[$DEPTH * $LIMITS + 1][$MOVES], least[$DEPTH * $LIMITS + 1], penalty;
    double solution[$MOVES], whitened[$MOVES];
    double normals[$MOST_ACTIVE + 1][$MOVES], factor[$MOST_ACTIVE + 1][$MOST_ACTIVE + 1];
    double multipliers[$MOST_ACTIVE + 1], dual_direction[$MOST_ACTIVE];
    int active[$MOST_ACTIVE + 1];
    char is_active[2 * $MOVES + $DEPTH * $LIMITS];
};

/* All that is kept between steps, and the room for a step's work. */
typedef struct {
    struct ${name}_settings settings;
    struct ${name}_settings accepted; /* the last that were valid */
    double cost_scale; /* the largest weight over what it was exported as */
    int has_sent, has_belief, has_plan, has_fallback, has_offset;
    int has_stood, has_past, has_lost_belief, has_trial, has_adapted, has_failed;
    int retreat; /* for how many more steps it may go back to first_control, if a limit is near */
    double first_control[$ACTIONS]; /* where the actuators stood at the start */
    double sent[$ACTIONS]; /* the last control */
    double stood[$ACTIONS], ignored[$ACTIONS]; /* the one before, and moves within a dead band */
    double lowest[$ACTIONS], highest[$ACTIONS]; /* the range that plans may use */

    /* The estimator. Its belief is the observation and the control of each step, latest first. */
    struct ${name}_column columns[$OBSERVED];
    double belief[$INPUTS];
    double past[$LAGS * $ACTIONS]; /* the controls, further back */
    double before[$OUTPUTS]; /* the outputs at the last step */
    double std[$OUTPUTS]; /* of one step's prediction */
    double disturbance[$OUTPUTS], variance[$OUTPUTS];
    double innovation[$OUTPUTS], bias[$OUTPUTS]; /* the last one, and their recent mean in stds */
    double noise_factor[$OUTPUTS]; /* the recent innovations' variance over the model's */
    double weights[$SHIFTS * $ACTIONS], misfits;
    struct ${name}_trial trial;

    /* The controller fitted to the log: its last control and observation, and its state. */
    double fallback[$ACTIONS], standardised[$OBSERVED], integral[$ACTIONS], offset[$ACTIONS];

    /* The last plan, shifted by a step. */
    double path[$DEPTH + 1][$OUTPUTS], controls[$DEPTH][$ACTIONS];

    /* Room for evaluating a GP. */
    double signals[$MOST_SIGNALS + 1], kernel[$MOST_POINTS + 1];
    double features[$MOST_POINTS + $FEATURES + 1], slopes[$INPUTS], input[$INPUTS];
    double extended[$FEATURES], extended_slopes[$FEATURES];

    /* Room for planning. */
    double tape[$INPUTS + $DEPTH * ($OBSERVED + $ACTIONS)];
    double effective_tape[$INPUTS + $DEPTH * ($OBSERVED + $ACTIONS)];
    double all_controls[($DEPTH + $LAGS) * $ACTIONS], feedback_defects[$MOVES];
    double effects[$DEPTH + 1][$OUTPUTS][$MOVES], defects[$DEPTH + 1][$OUTPUTS];
    double moves[$MOVES], residual_slopes[$MOVES];
    double penalised[2 * $MOVES], prices[2 * $MOVES];
    struct ${name}_program program;
} ${name}_memory;

/* Call it before the first step, and to start anew. */
void ${name}_reset(${name}_memory *memory);

/* Make one decision, write it to action, and return its status.
 *
 * observation: NaN is a missing reading.
 * forecast: ${NAME}_AHEAD rows of the exogenous columns from the next step on, or NULL. It ends
 *     before its first row that is not finite.
 * applied: what the actuators did in the last step or, at first, where they stand. With NULL or a
 *     NaN, the last action is taken to have been applied.
 */
int ${name}_step(${name}_memory *memory, const double *observation, const double *forecast,
    const double *applied, double *action);

#ifdef __cplusplus
}
#endif
#endif
