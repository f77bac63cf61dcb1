/* Draws the calls of a story, within what the standard allows in its epoch. */
#include "plan.h"
#include "value.h"

/* So many increments fit into the smallest signed type, whatever random value they start from. */
enum { MOST_TICKETS = 30 };

static int random_record_count(stream *s, const record *r)
{
    const int record_size = r->field_count * (int) larger(r->grid, r->fields[0]->extent);
    const int percentile = below(s, 100);
    if (percentile < 4) {
        return 0;
    }
    if (percentile < 15) {
        return 1;
    }
    if (percentile < 85) {
        const int factor = between(s, 1, 6);
        return factor * between(s, 1, 8);
    }
    const int bytes = percentile < 98 ? between(s, 1, 12 << 10) : between(s, 12 << 10, 400 << 10);
    const int records = 1 + bytes / record_size;
    /* A number with many divisors allows more shapes. */
    return one_in(s, 2) ? records : 12 * (1 + records / 12);
}

static void choose_layouts(stream *s, const record *r, call *c, int records)
{
    const bool single = c->verb >= FETCH_AND_OP;
    const bool sends = c->verb != GET;
    const bool fetches = c->verb != PUT && c->verb != ACCUMULATE;
    const shape *one = single_layout(r->fields[0]);
    c->target_layout = single ? one : random_layout(s, r, records);
    /* MPI_NO_OP ignores the origin's arguments, so they may be null. */
    if (sends && (c->op != NO_OP || one_in(s, 2))) {
        c->origin_layout = single ? one : random_layout(s, r, records);
    }
    if (fetches) {
        c->result_layout = single ? one : random_layout(s, r, records);
    }
}

static void choose_completion(stream *s, style how, call *c)
{
    if (!is_passive(how)) {
        return;
    }
    c->with_request = c->verb <= GET_ACCUMULATE && one_in(s, 3);
    if (c->with_request && one_in(s, 2)) {
        c->completion = between(s, WAIT, TEST);
    } else if (one_in(s, 3)) {
        c->completion = between(s, FLUSH, FLUSH_LOCAL_ALL);
    }
}

static void begin_story(story *st, const element *e, int call_count)
{
    st->calls = allocate(call_count, sizeof(call));
    st->call_count = call_count;
    /* Accumulates that overlap must agree on where each element starts. */
    const bool may_overlap = st->theme != TRANSFER && call_count > 1;
    st->record = (record) {{e}, 1, may_overlap ? e->extent : e->alignment};
}

static void draw_transfer(stream *s, style how, story *st)
{
    const element *first = random_element(s, one_in(s, 5) ? BYTE : ANY_FAMILY);
    begin_story(st, first, is_passive(how) ? between(s, 1, 3) : 1);
    record *r = &st->record;
    if (one_in(s, 4)) {
        r->field_count = between(s, 2, MOST_FIELDS);
    }
    for (int i = 1; i < r->field_count; i++) {
        r->fields[i] = random_element(s, ANY_FAMILY);
        r->grid = (int) larger(r->grid, r->fields[i]->alignment);
    }
    const int origin = below(s, ranks);
    const int records = random_record_count(s, r);
    for (int i = 0; i < st->call_count; i++) {
        call *c = &st->calls[i];
        c->origin = origin;
        c->verb = one_in(s, 2) ? PUT : GET;
        c->op = c->verb == PUT ? REPLACE : NO_OP;
        c->to_nobody = one_in(s, 30);
        choose_layouts(s, r, c, records);
        choose_completion(s, how, c);
        /* A get is over once it is complete at the origin, but a put is not. */
        const bool followed = i + 1 < st->call_count;
        if (followed && (c->verb == PUT || c->completion == NOTHING)) {
            c->completion = between(s, FLUSH, FLUSH_ALL);
        }
    }
}

static void draw_sequence(stream *s, style how, story *st)
{
    const element *e = random_element(s, ANY_FAMILY);
    begin_story(st, e, one_in(s, 3) ? 1 : between(s, 2, HEAVIEST_WORKLOAD));
    const verb last_verb = e->family & SWAPPABLE ? COMPARE_AND_SWAP : FETCH_AND_OP;
    const int origin = below(s, ranks);
    const int records = random_record_count(s, &st->record);
    for (int i = 0; i < st->call_count; i++) {
        call *c = &st->calls[i];
        c->origin = origin;
        c->verb = between(s, ACCUMULATE, one_in(s, 2) ? GET_ACCUMULATE : last_verb);
        c->op = REPLACE;
        if (c->verb != COMPARE_AND_SWAP) {
            c->op = random_operation(s, e, c->verb == ACCUMULATE ? REPLACE : NO_OP);
        }
        c->to_nobody = one_in(s, 30);
        choose_layouts(s, &st->record, c, one_in(s, 4) ? between(s, 0, records) : records);
        choose_completion(s, how, c);
    }
}

static void draw_contest(stream *s, style how, story *st)
{
    const element *e = random_element(s, ANY_FAMILY & ~TEXT);
    begin_story(st, e, between(s, 2, HEAVIEST_WORKLOAD));
    const operation op = random_operation(s, e, MINLOC);
    const int first_origin = below(s, ranks);
    const int records = random_record_count(s, &st->record);
    for (int i = 0; i < st->call_count; i++) {
        call *c = &st->calls[i];
        c->origin = (first_origin + i) % ranks;
        c->verb = ACCUMULATE;
        c->op = op;
        choose_layouts(s, &st->record, c, records);
        choose_completion(s, how, c);
    }
}

static void draw_tickets(stream *s, style how, story *st)
{
    const element *e = random_element(s, INTEGERS);
    begin_story(st, e, between(s, 2, MOST_TICKETS));
    const bool by_put = how == EXCLUSIVE_LOCKS && one_in(s, 2);
    const bool by_swap = is_passive(how) && one_in(s, 4);
    const shape *one = single_layout(e);
    for (int i = 0; i < st->call_count; i++) {
        call *c = &st->calls[i];
        *c = (call) {.op = SUM, .origin_layout = one, .result_layout = one, .target_layout = one};
        c->origin = below(s, ranks);
        if (by_put) {
            c->verb = INCREMENT_BY_PUT;
        } else if (by_swap) {
            c->verb = INCREMENT_BY_SWAP;
        } else {
            c->verb = between(s, GET_ACCUMULATE, FETCH_AND_OP);
        }
        choose_completion(s, how, c);
    }
}

story random_story(stream *s, style how)
{
    static const theme themes[] = {TRANSFER, TRANSFER, TRANSFER, TRANSFER, SEQUENCE,
                                   SEQUENCE, SEQUENCE, SEQUENCE, CONTEST,  TICKETS};
    story st = {.data = split(s)};
    st.theme = themes[below(s, LENGTH(themes))];
    st.target = below(s, ranks);
    switch (st.theme) {
    case TRANSFER:
        draw_transfer(s, how, &st);
        break;
    case SEQUENCE:
        draw_sequence(s, how, &st);
        break;
    case CONTEST:
        draw_contest(s, how, &st);
        break;
    case TICKETS:
        draw_tickets(s, how, &st);
        break;
    }
    return st;
}
