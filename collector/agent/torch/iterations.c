/* Keeps its counts in the header, from which the collector decides how long a window must be. */
#define _GNU_SOURCE
#include "iterations.h"

#include "../core/clock.h"

static struct shm_header *_Atomic counts;
static _Atomic uint32_t wanted, steps;
static _Atomic bool backward_since_forward, backward_since_step;

void iterations_open(struct shm_header *header)
{
    header->training_signs = header->backward_passes = header->steps = steps = 0;
    header->first_step_end = header->last_step_end = 0;
    backward_since_forward = backward_since_step = false;
    counts = header;
    wanted = header->iterations;
}

static void note_sign(enum training_sign sign)
{
    if (!(counts->training_signs & sign))
        counts->training_signs |= sign;
}

void iterations_note_forward(void)
{
    note_sign(SIGN_FORWARD);
    if (backward_since_forward && atomic_exchange(&backward_since_forward, false))
        counts->backward_passes++;
}

void iterations_note_backward(void)
{
    note_sign(SIGN_BACKWARD);
    backward_since_forward = backward_since_step = true;
}

/* Several optimizers may step after one backward pass, and only the first counts. */
void iterations_note_optimizer_step(void)
{
    bool follows_backward = atomic_exchange(&backward_since_step, false);
    if ((counts->training_signs & SIGN_BACKWARD && !follows_backward) || iterations_are_over())
        return;
    counts->last_step_end = unix_ns();
    if (!steps)
        counts->first_step_end = counts->last_step_end;
    counts->steps = ++steps;
}

bool iterations_exclude_now(void)
{
    return wanted && (!steps || steps > wanted);
}

bool iterations_are_over(void)
{
    return wanted && steps > wanted;
}
