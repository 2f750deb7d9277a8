/* Keeps the sites of graphs' nodes for later windows, by the handle of each graph and of its instances. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "../core/shared_memory.h"

#define MAX_GRAPHS 16384u
#define EMPTY_NODE_LIST 1u /* it has no nodes, and unlike 0 is not "unset" */

/* A graph's nodes are listed in the order in which they were made, as CUPTI numbers them. */
struct graph_node {
    uint32_t site;
    uint16_t signature; /* tells whether a record is of this node */
    uint16_t is_later_launch;
};

/* Returns the signature of a kind of work. Only a kernel's grid and block count. */
uint16_t graph_table_signature(enum record_kind kind, const uint32_t grid[3], const uint32_t block[3]);
/* Stores a graph's nodes for good. Returns a "node list", a number that stands for them, or 0 if there is no room. */
uint64_t graph_table_store(const struct graph_node *nodes, size_t count);
size_t graph_table_count(uint64_t node_list);
/* Returns the one of those nodes that a record is of, or a node with no site. */
struct graph_node graph_table_find_node(uint64_t node_list, const struct shm_record *record);

/* Sets, and gets, a handle's node list. 0 is none. Any thread may call these, and none ever waits. */
void graph_table_put(const void *handle, uint64_t node_list);
uint64_t graph_table_get(const void *handle);
