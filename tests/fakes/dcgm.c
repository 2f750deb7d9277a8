/* A stand-in libdcgm with its engine inside: it opens no socket. It reads `dcgm-state` beside the
 * library, whose lines are "key gpu item number" with -1 for any, and appends to `dcgm-log`.
 * tests/fakes/dcgm.py lists the keys. Offsets are plain numbers here, so that a slip in the
 * collector's structs is not repeated. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum {
    OK, BAD_PARAMETER = -1, UNSUPPORTED = -6, UNINITIALIZED = -10, WRONG_VERSION = -12,
    NOT_WATCHED = -16, NO_CONNECTION = -21, UNLIKE = -23, FULL = -24, DUPLICATE = -26,
    MULTI_PASS = -38,
};
enum { GPU = 1, INSTANCE = 4, COMPUTE_INSTANCE = 5, ANY = -1, ROOM = 64, FIRST = 1001, FIELDS = 12 };
/* Ids above 32 bits catch a caller that passes them as int. */
static const uintptr_t HANDLE = 0x500000001, BASE = 0x700000000;

#define AT(type, base, offset) (*(type *)((char *)(base) + (offset)))
#define TRY(call)             \
    do {                      \
        int status_ = (call); \
        if (status_)          \
            return status_;   \
    } while (0)

struct pair {
    unsigned kind, id;
};

static struct {
    struct group {
        int used, count;
        unsigned watched;
        struct pair members[ROOM];
    } groups[ROOM];
    struct field_group {
        unsigned fields;
        char name[256];
    } field_groups[ROOM];
    int connected, boot;
} engine;
static int initialized;

static struct line {
    char key[64];
    int gpu, item;
    double number;
} state[256];
static int lines;

static FILE *beside(const char *name, const char *mode)
{
    Dl_info self;
    char path[4096];
    dladdr((void *)beside, &self);
    int length = (int)(strrchr(self.dli_fname, '/') - self.dli_fname);
    snprintf(path, sizeof path, "%.*s/%s", length, self.dli_fname, name);
    return fopen(path, mode);
}

__attribute__((format(printf, 1, 2))) static int record(const char *format, ...)
{
    FILE *file = beside("dcgm-log", "a");
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fputc('\n', file);
    return fclose(file);
}

static void load(void)
{
    FILE *file = beside("dcgm-state", "r");
    struct line *line = state;
    while (file && line < state + 256
           && fscanf(file, "%63s %d %d %lf", line->key, &line->gpu, &line->item, &line->number) == 4)
        line++;
    lines = (int)(line - state);
    if (file)
        fclose(file);
}

/* The last line that fits wins. */
static double get(const char *key, int gpu, int item, double otherwise)
{
    for (struct line *line = state; line < state + lines; line++)
        if (!strcmp(line->key, key) && (line->gpu == ANY || line->gpu == gpu)
            && (line->item == ANY || line->item == item))
            otherwise = line->number;
    return otherwise;
}

static int number(const char *key, int gpu, int item) { return (int)get(key, gpu, item, 0); }
static int gpu_count(void) { return (int)get("count", ANY, ANY, 2); }

/* NVML's index, which runs against DCGM's ids. Instance n of the GPU with id g has id 8g + n. */
static int index_of(struct pair entity)
{
    return gpu_count() - 1 - (int)(entity.kind == GPU ? entity.id : entity.id / 8);
}

static int enter(uintptr_t handle, const char *function)
{
    load();
    if (!initialized)
        return UNINITIALIZED;
    if (number("down", ANY, ANY) || number("boot", ANY, ANY) != engine.boot)
        engine.connected = 0;
    return handle == HANDLE && engine.connected ? number(function, ANY, ANY) : NO_CONNECTION;
}

static int begin(uintptr_t *handle, const char *function)
{
    load();
    TRY(initialized ? number(function, ANY, ANY) : UNINITIALIZED);
    TRY(number("down", ANY, ANY) ? NO_CONNECTION : OK);
    memset(&engine, 0, sizeof engine);
    engine.connected = 1, engine.boot = number("boot", ANY, ANY);
    *handle = HANDLE;
    return OK;
}

static int end(uintptr_t handle, const char *word)
{
    engine.connected = 0;
    return handle == HANDLE ? record("%s", word) : BAD_PARAMETER;
}

int dcgmInit(void) { return initialized = 1, OK; }
int dcgmShutdown(void) { return initialized = 0, OK; }
int dcgmDisconnect(uintptr_t handle) { return end(handle, "disconnect"); }
int dcgmStopEmbedded(uintptr_t handle) { return end(handle, "stop"); }

int dcgmConnect_v2(const char *address, const unsigned options[4], uintptr_t *handle)
{
    TRY(options[0] == 0x02000010 ? OK : WRONG_VERSION);
    record("connect %s %s%s", options[3] ? "unix" : "tcp", address, options[1] ? " persist" : "");
    return begin(handle, __func__);
}

int dcgmStartEmbedded(int mode, uintptr_t *handle)
{
    record("start");
    return mode == 1 ? begin(handle, __func__) : BAD_PARAMETER;
}

int dcgmGetAllSupportedDevices(uintptr_t handle, unsigned ids[32], int *count)
{
    TRY(enter(handle, __func__));
    for (*count = 0; *count < gpu_count(); ++*count)
        ids[*count] = (unsigned)*count;
    return OK;
}

int dcgmGetGpuInstanceHierarchy(uintptr_t handle, unsigned *hierarchy)
{
    TRY(enter(handle, __func__));
    TRY(hierarchy[0] == (0x02000000 | 73480) ? OK : WRONG_VERSION);
    hierarchy[1] = 0;
    for (unsigned id = 0; id < 8u * (unsigned)gpu_count(); id++) {
        struct pair family[] = { { GPU, id / 8 }, { INSTANCE, id }, { COMPUTE_INSTANCE, id } };
        int gpu = index_of(family[0]);
        for (int child = 1; child < 3 && (int)id % 8 < number("instances", gpu, ANY); child++) {
            char *entry = (char *)hierarchy + 8 + 164 * hierarchy[1]++;
            AT(struct pair, entry, 0) = family[child];
            AT(struct pair, entry, 8) = family[child - 1];
            AT(int, entry, 144) = gpu;
            AT(unsigned, entry, 148) = 7 + id % 8;
        }
    }
    return OK;
}

static unsigned bit(int field) { return 1u << (field - FIRST); }

/* Major id, minor id and fields. */
static const uint16_t METRIC_GROUPS[7][7] = {
    { 0, 2, 1006 }, { 0, 1, 1002, 1003, 1004, 1007 }, { 0, 3, 1008 }, { 1, 0, 1005 },
    { 2, 0, 1009, 1010 }, { 3, 0, 1001 }, { 4, 0, 1011, 1012 },
};

int dcgmProfGetSupportedMetricGroups(uintptr_t handle, unsigned *request)
{
    TRY(enter(handle, __func__));
    TRY(request[0] == 0x03000560 ? OK : WRONG_VERSION);
    int gpu = index_of((struct pair){ GPU, request[2] });
    TRY(number(__func__, gpu, ANY));
    for (request[3] = 0; request[3] < 7; request[3]++) {
        char *group = (char *)request + 16 + 136 * request[3];
        memcpy(group, METRIC_GROUPS[request[3]], 4);
        AT(unsigned, group, 4) = 0;
        for (const uint16_t *field = METRIC_GROUPS[request[3]] + 2; *field; field++)
            if (!number("lacks", gpu, *field))
                AT(uint16_t, group, 8 + 2 * AT(unsigned, group, 4)++) = *field;
    }
    return OK;
}

int dcgmGroupCreate(uintptr_t handle, int type, const char *name, uintptr_t *id)
{
    TRY(enter(handle, __func__));
    TRY(type == 1 && *name ? OK : BAD_PARAMETER);
    for (*id = BASE; *id < BASE + ROOM; ++*id)
        if (!engine.groups[*id - BASE].used)
            return engine.groups[*id - BASE] = (struct group){ .used = 1 }, OK;
    return FULL;
}

int dcgmFieldGroupCreate(uintptr_t handle, int count, uint16_t *ids, const char *name, uintptr_t *id)
{
    TRY(enter(handle, __func__));
    struct field_group *vacant = NULL;
    for (struct field_group *each = engine.field_groups; each < engine.field_groups + ROOM; each++)
        if (!each->fields)
            vacant = each;
        else if (!strcmp(each->name, name))
            return DUPLICATE;
    TRY(count < 1 ? BAD_PARAMETER : vacant ? OK : FULL);
    while (count--)
        vacant->fields |= bit(ids[count]);
    snprintf(vacant->name, sizeof vacant->name, "%s", name);
    *id = BASE + (uintptr_t)(vacant - engine.field_groups);
    return OK;
}

static int known(uintptr_t id) { return id - BASE < ROOM ? OK : BAD_PARAMETER; }

int dcgmGroupAddEntity(uintptr_t handle, uintptr_t id, unsigned kind, unsigned entity)
{
    TRY(enter(handle, __func__));
    TRY(known(id));
    struct group *group = &engine.groups[id - BASE];
    TRY(group->count < ROOM ? OK : FULL);
    group->members[group->count++] = (struct pair){ kind, entity };
    return OK;
}

int dcgmGroupDestroy(uintptr_t handle, uintptr_t id)
{
    TRY(enter(handle, __func__));
    TRY(known(id));
    return engine.groups[id - BASE] = (struct group){ 0 }, OK;
}

int dcgmFieldGroupDestroy(uintptr_t handle, uintptr_t id)
{
    TRY(enter(handle, __func__));
    TRY(known(id));
    return engine.field_groups[id - BASE].fields = 0, OK;
}

static int refusal(const struct group *group, unsigned fields)
{
    int passes = !!(fields & bit(1006)) + !!(fields & bit(1008))
        + !!(fields & (bit(1002) | bit(1003) | bit(1004) | bit(1007)));
    for (int member = 0; member < group->count; member++) {
        int gpu = index_of(group->members[member]), first = index_of(group->members[0]);
        TRY(number("refuse", gpu, ANY));
        TRY(number("model", gpu, ANY) == number("model", first, ANY) ? OK : UNLIKE);
        TRY(passes > 1 && number("one_pass", gpu, ANY) ? MULTI_PASS : OK);
        for (int field = FIRST; field < FIRST + FIELDS; field++)
            if (fields & bit(field))
                TRY(number("lacks", gpu, field) ? UNSUPPORTED : number("refuse", gpu, field));
    }
    return OK;
}

/* The harshest reading of the closed profiling module: one unwatch ends all of a client's. */
static void drop_watches(void)
{
    for (int id = 0; id < ROOM; id++)
        engine.groups[id].watched = 0;
}

int dcgmWatchFields(uintptr_t handle, uintptr_t id, uintptr_t field_group, long long period_us,
                    double keep_s, int keep_samples)
{
    TRY(enter(handle, __func__));
    TRY(known(id) | known(field_group));
    TRY(period_us >= 100000 && (keep_s > 0 || keep_samples > 0) ? OK : BAD_PARAMETER);
    unsigned fields = engine.field_groups[field_group - BASE].fields;
    int status = refusal(&engine.groups[id - BASE], fields);
    if (status)
        drop_watches();
    else
        engine.groups[id - BASE].watched |= fields;
    record(status ? "refused" : "watch");
    return status;
}

int dcgmUnwatchFields(uintptr_t handle, uintptr_t id, uintptr_t field_group)
{
    TRY(enter(handle, __func__));
    TRY(known(id) | known(field_group));
    drop_watches();
    return record("unwatch");
}

static int is_watched(struct pair entity, int field)
{
    for (struct group *group = engine.groups; group < engine.groups + ROOM; group++)
        for (int member = 0; member < group->count; member++)
            if (group->watched & bit(field) && !memcmp(&group->members[member], &entity, 8))
                return 1;
    return number("watched", index_of(entity), field);
}

static void fill(char *cell, struct pair entity, int field, int live)
{
    static const double DEFAULTS[FIELDS] = { 0.95, 0.8614, 0.42, 0.308, 0.36, 0.01, 0.12, 0.05,
                                          1e6,  2e6,    3e10, 4e10 };
    int gpu = index_of(entity), profiling = field >= FIRST && field < FIRST + FIELDS;
    int type = field < 100 ? 's' : profiling && field < 1009 ? 'd' : 'i';
    /* A live read goes to NVML, which has no profiling fields before Hopper. */
    int found = profiling ? !live && is_watched(entity, field) : live;
    int blank = found ? (int)get("blank", gpu, field, -1) : 0;
    double value = get("value", gpu, field, profiling ? DEFAULTS[field - FIRST] : 96);
    if (entity.kind == INSTANCE)
        value /= 2 + entity.id % 8;
    double now = get("now", ANY, ANY, (double)time(NULL));

    memset(cell, 0, 4128);
    AT(unsigned, cell, 0) = 0x02001020;
    AT(struct pair, cell, 4) = entity;
    AT(uint16_t, cell, 12) = (uint16_t)field;
    AT(uint16_t, cell, 14) = (uint16_t)type;
    AT(int, cell, 16) = found ? number("status", gpu, field) : NOT_WATCHED;
    AT(int64_t, cell, 24) = found ? (int64_t)((now - get("age", gpu, field, 0)) * 1e6) : 0;
    if (type == 'd')
        AT(double, cell, 32) = blank < 0 ? value : 140737488355328.0 + blank;
    else if (type == 'i')
        AT(int64_t, cell, 32) = blank < 0 ? (int64_t)value : 0x7ffffffffffffff0 + blank;
    else if (!found)
        strcpy(cell + 32, "<<<NULL>>>");
    else if (field == 54)
        sprintf(cell + 32, "GPU-00000000-0000-0000-0000-%012x", (unsigned)gpu);
    else
        sprintf(cell + 32, "NVIDIA Stand-in %d", number("model", gpu, ANY));
}

int dcgmEntitiesGetLatestValues(uintptr_t handle, struct pair *entities, unsigned entity_count,
                                uint16_t *fields, unsigned field_count, unsigned flags, char *cells)
{
    TRY(enter(handle, __func__));
    TRY(entity_count && entity_count <= ROOM && field_count ? OK : BAD_PARAMETER);
    for (unsigned cell = 0; cell < entity_count * field_count; cell++)
        fill(cells + 4128 * cell, entities[cell / field_count], fields[cell % field_count], flags & 1);
    return OK;
}
