/* The least that CUPTI can do to a job: kernel records only, thrown away unread.
 * benchmarks/overhead.py has a job load this, to tell CUPTI's cost from the agent's. */
#include <cupti.h>
#include <stdlib.h>

#define BUFFER_BYTES (256 << 10)

static void lend(uint8_t **buffer, size_t *size, size_t *most_records)
{
    *buffer = malloc(BUFFER_BYTES);
    *size = BUFFER_BYTES;
    *most_records = 0;
}

static void take(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
{
    (void)context, (void)stream, (void)size, (void)used;
    free(buffer);
}

static void ignore(void *user, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data)
{
    (void)user, (void)domain, (void)id, (void)data;
}

int start(void)
{
    CUpti_SubscriberHandle subscriber;
    return cuptiSubscribe(&subscriber, ignore, NULL) || cuptiActivityRegisterCallbacks(lend, take)
           || cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
}

/* Only between steps, in a job that has no graphs: finalizing kills one that has. */
int stop(void)
{
    return cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) || cuptiActivityFlushAll(1)
           || cuptiFinalize();
}
