/* What the stand-in job, driver and CUPTI know of each other. */
#include <stdint.h>

enum { WORK_COPY = 1, WORK_MEMSET = 2, WORK_KERNEL = 10, WORK_PEER_COPY = 22 };

struct work {
    uint32_t kind, device, stream, graph;
    uint64_t node, start, end, bytes;
    const char *name;
};

extern void (*_Atomic driver_hook)(const struct work *);
uint64_t driver_now(void);
void driver_launch(const struct work *work);
