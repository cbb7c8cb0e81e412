/* A design times coefficients, and its transpose times a table. */
#include "design/sweep.h"

typedef struct {
    Entries entries;
    Table table;
} Product;

static void visit_product(Work *w, void *context) {
    const Product *p = context;
    tile_scores(w, p->entries, w->tiles[0]);
    write_tile(w, w->tiles[0], p->table);
}

void LEVEL(design_product)(const Data *data, Entries entries, const double *coefficients, Table out) {
    sweep(data, (Pass){.visit = visit_product, .context = &(Product){entries, out}, .coefficients = coefficients});
}

static void visit_transposed(Work *w, void *context) {
    const Product *p = context;
    read_tile(w, p->table, w->tiles[0]);
    tile_accumulate(w, p->entries, w->tiles[0],
                    w->data->design.classes == 1 && p->table.row_step == 1 ? p->table.at + w->first : NULL);
}

void LEVEL(design_transposed_product)(const Data *data, Entries entries, Table factors, double *sums) {
    sweep(data, (Pass){.visit = visit_transposed, .context = &(Product){entries, factors}, .sums = sums});
}
