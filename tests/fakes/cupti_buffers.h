/* The stand-in CUPTI's records, and the buffers that hold them. Call these functions with its lock held. */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

struct kernel {
    uint32_t kind;
    uint16_t cache, registers;
    uint64_t modes, start, end, completed;
    uint32_t device, context, stream, grid[3], block[3], static_shared, dynamic_shared;
    uint32_t local[2], correlation;
    uint64_t grid_id;
    const char *name;
    uint64_t launch[4], node;
    uint32_t shared_limit, graph;
    uint8_t rest[56];
};

struct memory {
    uint32_t kind;
    uint8_t direction, source, destination, flags;
    uint64_t bytes, start, end;
    uint32_t device, context, stream, correlation, peer[3], peer_correlation;
    uint64_t node;
    uint64_t graph_or_peer_node;
    uint64_t peer_graph;
};

struct external_id {
    uint32_t kind, owner;
    uint64_t id;
    uint32_t correlation, unused;
};

enum { KIND_RUNTIME_CALL = 5, KIND_PROBE = 35, KIND_EXTERNAL_ID = 39 };

typedef void (*request_fn)(uint8_t **, size_t *, size_t *);
typedef void (*complete_fn)(void *, uint32_t, uint8_t *, size_t, size_t);

static inline int setting(const char *name, int otherwise)
{
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

void buffers_register(request_fn request, complete_fn complete);
/* Adds a record of work that ends at this time, or of none if it is 0. */
void buffers_append(const void *record, uint64_t end);
void buffers_flush(uint32_t forced, uint64_t now);
size_t buffers_take_dropped(void);
int buffers_are_held(void);
