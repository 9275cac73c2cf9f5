// Follows a random cycle through 64 MB of nodes, until it is killed. Each load needs the one before it.
#include <stdio.h>
#include <stdlib.h>

enum { NODES = 1 << 20 };
struct node {
  struct node *next;
  char rest[56];
};

int main(void) {
  struct node *nodes = malloc(NODES * sizeof *nodes), *at = nodes;
  for (long index = 0; index < NODES; index++) nodes[index].next = nodes + index;
  for (long index = NODES - 1; index > 0; index--) {
    struct node *other = nodes + random() % index, *next = other->next;
    other->next = nodes[index].next, nodes[index].next = next;
  }
  puts("ready"), fflush(stdout);
  while (at) at = at->next; // the chase
}
