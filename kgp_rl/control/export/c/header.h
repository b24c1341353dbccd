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
#define ${NAME}_AHEAD $DEPTH /* its rows */
$sampling
/* ${name}_step returns 0, or the sum of its reasons not to vouch for the action. */
$statuses

/* All that is kept between steps, and the room for a step's work. Its fields are private. */
typedef struct {
    /* Actions are kept as codes, which run from -1 to 1. */
    int has_sent, has_belief, has_plan, has_reference, has_offset, guessed, retreat;
    double sent[$ACTIONS], rest[$ACTIONS], reference[$ACTIONS], offset[$ACTIONS];
    double integral[$ACTIONS], standardised[$OBSERVED];
    struct {
        double last, change, repeats, owed, least, greatest, gap, action[$ACTIONS];
        int jumped, wild, stuck;
    } columns[$OBSERVED];
    /* The observation and the action of each step of the history, the latest first. */
    double belief[$INPUTS], before[$OUTPUTS], std[$OUTPUTS];
    double load[$OUTPUTS], variance[$OUTPUTS], bias[$OUTPUTS], miss[$OUTPUTS];
    double path[$DEPTH + 1][$OUTPUTS], codes[$DEPTH][$ACTIONS];

    double kernel[$MOST_POINTS + 1], features[$MOST_POINTS + $INPUTS + 1];
    double averages[$MOST_SIGNALS + 1];
    double tape[$INPUTS + $DEPTH * ($OBSERVED + $ACTIONS)], slopes[$INPUTS];
    double effects[$DEPTH + 1][$OUTPUTS][$MOVES], gaps[$DEPTH + 1][$OUTPUTS];
    double moves[$MOVES], changes[$MOVES], smoothing[$MOVES];
    struct {
        double hessian[$MOVES][$MOVES], gradient[$MOVES], low[2 * $MOVES], high[2 * $MOVES];
        double soft[$DEPTH * $LIMITS + 1][$MOVES], least[$DEPTH * $LIMITS + 1];
        double solution[$MOVES], white[$MOVES], direction[$MOVES], rows[$MOST_ACTIVE + 1][$MOVES];
        double root[$MOST_ACTIVE + 1][$MOST_ACTIVE + 1], prices[$MOST_ACTIVE + 1];
        double shifts[$MOST_ACTIVE];
        int active[$MOST_ACTIVE + 1];
        char is_active[2 * $MOVES + $DEPTH * $LIMITS];
    } program;
} ${name}_memory;

/* Call it before the first step, and to start anew. */
void ${name}_reset(${name}_memory *memory);

/* One decision, which is written to action.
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
