/* Thinning of the multipliers until they meet the constraint that a free intercept puts on the dual. */
#include "losses/loss.h"

/* Column sums must be equal: scale each down to the least. */
int balance_columns(int m, const double *flows, double *keep) {
    double least = INFINITY;
    for (int j = 0; j < m; j++) {
        keep[j] = 0;
        for (index_t c = 0; c < m; c++) keep[j] += c == j ? 0 : flows[c * m + j];
        least = MIN(least, keep[j]);
    }
    for (int j = 0; j < m; j++) keep[j] = keep[j] > 0 ? least / keep[j] : 1;
    for (index_t c = 1; c < m; c++) memcpy(keep + c * m, keep, m * sizeof(double));
    return 0;
}

typedef struct {
    index_t m;
    double *spare;  /* what may still be taken from each flow */
    double *excess; /* outflow less inflow */
    double *noise;  /* the excess that rounding explains */
    int *depth, *next, *queue;
} Network;

/* Labels classes by their distance from those with too much outflow. True if one with too little is in reach. */
static int explore(Network *net) {
    int tail = 0, reached = 0;
    for (int c = 0; c < net->m; c++) {
        net->next[c] = 0, net->depth[c] = net->excess[c] > net->noise[c] ? 0 : -1;
        if (net->depth[c] == 0) net->queue[tail++] = c;
    }
    for (int head = 0; head < tail && tail < net->m; head++) {
        const int c = net->queue[head];
        for (int j = 0; j < net->m; j++)
            if (net->depth[j] < 0 && net->spare[c * net->m + j] > 0) {
                net->depth[j] = net->depth[c] + 1, net->queue[tail++] = j;
                reached |= net->excess[j] < 0;
            }
    }
    return reached;
}

/* Takes up to `amount` out of shortest paths from class c to classes with too little outflow; returns what is left. */
static double drain(Network *net, int c, double amount) {
    double absorbed = MIN(amount, MAX(-net->excess[c], 0));
    net->excess[c] += absorbed, amount -= absorbed;
    for (int *j = net->next + c; amount > 0 && *j < net->m; ++*j) {
        double *spare = net->spare + c * net->m + *j;
        if (net->depth[*j] != net->depth[c] + 1 || *spare <= 0) continue;
        double offered = MIN(amount, *spare), refused = drain(net, *j, offered);
        *spare = (*spare - offered) + refused, amount = (amount - offered) + refused;
        if (amount <= 0) break; /* this flow may have more to give */
    }
    return amount;
}

/* Each class's inflow must equal its outflow. The surplus is removed along paths, by blocking flows as in Dinic's
 * method, which takes O(m^2) a phase. No flow gives more than a small share of itself, raised only when that is not
 * enough: an even thinning costs the dual little, while emptying one flow costs it much. */
int balance_flows(int classes, const double *flows, double *keep) {
    const index_t m = classes;
    double *reals = calloc(2 * m, sizeof(double));
    int *ints = malloc(3 * m * sizeof(int));
    if (!reals || !ints) return free(reals), free(ints), -1;
    Network net = {m, keep, reals, reals + m, ints, ints + m, ints + 2 * m};
    double total = 0, surplus = 0, share = 0;
    for (index_t c = 0; c < m; c++)
        for (index_t j = 0; j < m; j++) {
            double flow = c == j ? 0 : flows[c * m + j];
            net.excess[c] += flow, net.excess[j] -= flow, net.noise[c] += 4e-16 * flow, total += flow;
            keep[c * m + j] = 0;
        }
    for (;;) {
        surplus = 0;
        for (int c = 0; c < m; c++) surplus += net.excess[c] > net.noise[c] ? net.excess[c] : 0;
        if (!(surplus > 1e-15 * total) || share == 1) break;
        double raised = MIN(1, 4 * MAX(share, surplus / total));
        for (index_t e = 0; e < m * m; e++) keep[e] += (raised - share) * flows[e];
        share = raised;
        for (int phase = 0; phase < 2 * m && explore(&net); phase++)
            for (int c = 0; c < m; c++)
                if (net.depth[c] == 0) net.excess[c] = drain(&net, c, net.excess[c]);
    }
    for (index_t e = 0; e < m * m; e++) keep[e] = flows[e] > 0 ? MIN(1, 1 - share + keep[e] / flows[e]) : 1;
    /* Unbalanced multipliers would bound nothing, while none at all are always feasible. */
    if (!(surplus <= 1e-13 * total)) memset(keep, 0, m * m * sizeof(double));
    free(reals), free(ints);
    return 0;
}
