/* Builds trees. A binomial tree has the fewest steps, and suits short data. Long data passes through in
 * segments, and then the fewer children a rank has, the sooner it is done. */
#include "tree.h"

enum {
    SEGMENT_ON_LINKS = 64 << 10,
    /* Through the PML, each segment costs a round trip. */
    MIN_SEGMENT = 256 << 10,
    MAX_SEGMENT = 4 << 20,
    SEGMENTS_WANTED = 8,
    /* With so many segments for each member, the time to fill a chain hardly counts. */
    SEGMENTS_FOR_CHAIN = 2
};

/* A team in which one member is the root. Among leaders, the root's rank takes the place of its host's leader. */
typedef struct {
    const xs_team *team;
    int root, root_rank;
} rooted_team;

static int rank_at(rooted_team members, int index)
{
    return index == members.root ? members.root_rank : members.team->ranks[index];
}

static void add_child(xs_tree *tree, int rank)
{
    tree->children[tree->child_count] = rank;
    tree->child_count++;
}

/* Halves the team again and again. The half without the head gets its own first member as its head. */
static void add_binomial(xs_tree *tree, rooted_team members)
{
    const int self = members.team->self;
    int first = 0, end = members.team->size, head = members.root;
    while (end - first > 1) {
        const int middle = first + (1 << (31 - __builtin_clz((unsigned) (end - first - 1))));
        const int other_head = head < middle ? middle : first;
        if (self == head) {
            add_child(tree, rank_at(members, other_head));
        } else if (self == other_head) {
            tree->parent = rank_at(members, head);
        }
        if ((self < middle) != (head < middle)) {
            head = other_head;
        }
        if (self < middle) {
            end = middle;
        } else {
            first = middle;
        }
    }
}

/* The members before the head form one subtree, and those after it another. */
static void add_binary(xs_tree *tree, rooted_team members)
{
    const int self = members.team->self;
    int first = 0, end = members.team->size, head = members.root;
    while (head != self) {
        tree->parent = rank_at(members, head);
        if (self < head) {
            end = head;
        } else {
            first = head + 1;
        }
        head = first + (end - first) / 2;
    }
    if (first < self) {
        add_child(tree, rank_at(members, first + (self - first) / 2));
    }
    if (self + 1 < end) {
        add_child(tree, rank_at(members, self + 1 + (end - self - 1) / 2));
    }
}

/* One chain runs from the root down to the first member, and another up to the last. */
static void add_chains(xs_tree *tree, rooted_team members)
{
    const int self = members.team->self;
    if (self != members.root) {
        tree->parent = rank_at(members, self < members.root ? self + 1 : self - 1);
    }
    if (self <= members.root && self > 0) {
        add_child(tree, rank_at(members, self - 1));
    }
    if (self >= members.root && self + 1 < members.team->size) {
        add_child(tree, rank_at(members, self + 1));
    }
}

static void add_team(xs_tree *tree, rooted_team members, size_t size)
{
    if (size <= 2 * tree->segment) {
        add_binomial(tree, members);
    } else if (size / tree->segment < SEGMENTS_FOR_CHAIN * (size_t) members.team->size) {
        add_binary(tree, members);
    } else {
        add_chains(tree, members);
    }
}

static void start(xs_tree *tree, const xs_topology *topology, size_t size)
{
    tree->parent = XS_NOBODY;
    tree->child_count = 0;
    tree->segment = topology->uses_only_links ? SEGMENT_ON_LINKS : MIN_SEGMENT;
    while (!topology->uses_only_links && tree->segment < MAX_SEGMENT && tree->segment * SEGMENTS_WANTED < size) {
        tree->segment *= 2;
    }
}

void xs_tree_from_root(xs_tree *tree, const xs_topology *topology, int root, size_t size)
{
    const xs_route *to_root = &topology->routes[root];
    const xs_team *host = &topology->host, *leaders = &topology->leaders;
    const int head = to_root->host == leaders->self ? to_root->index : 0;
    start(tree, topology, size);
    if (host->self == head && leaders->size > 1) {
        add_team(tree, (rooted_team){leaders, to_root->host, root}, size);
    }
    add_team(tree, (rooted_team){host, head, host->ranks[head]}, size);
}

void xs_tree_from_leader(xs_tree *tree, const xs_topology *topology, size_t size)
{
    start(tree, topology, size);
    add_team(tree, (rooted_team){&topology->host, 0, topology->host.ranks[0]}, size);
}
