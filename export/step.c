/* Step an exported model with no library but libm:
 *
 *     teb-deploy export --format c
 *     cc -std=c99 -O3 -I. step.c model.c -lm -o step
 *     echo "0.4 4.29" | ./step
 *
 * Each line is one tick: the source's values, the target's, then those of given, ahead, time and
 * series that the model takes.
 */
#include <stdio.h>
#include <string.h>

#include "model.h"

static bool at_end_of_line(void) {
    int next;
    do next = getchar(); while (next == ' ' || next == '\t' || next == '\r');
    ungetc(next, stdin);
    return next == '\n' || next == EOF;
}

static bool read_values(teb_model_real *values, int count) {
    for (int i = 0; i < count; i++) {
        double value;
        if (at_end_of_line() || scanf("%lf", &value) != 1) return false;
        values[i] = (teb_model_real)value;
    }
    return true;
}

static bool read_tick(teb_model_input *tick) {
    return read_values(tick->source, TEB_MODEL_SOURCE_SIZE)
        && read_values(tick->target, TEB_MODEL_TARGET_SIZE)
#ifdef TEB_MODEL_GIVEN_SIZE
        && read_values(tick->given, TEB_MODEL_GIVEN_SIZE)
#endif
#ifdef TEB_MODEL_AHEAD_SIZE
        && read_values(tick->ahead, TEB_MODEL_AHEAD_SIZE)
#endif
#ifdef TEB_MODEL_TIME_SIZE
        && read_values(tick->time, TEB_MODEL_TIME_SIZE)
#endif
#ifdef TEB_MODEL_SERIES_SIZE
        && read_values(tick->series, TEB_MODEL_SERIES_SIZE)
#endif
        && at_end_of_line();
}

static void print_field(const char *name, const teb_model_real *values, int count) {
    printf("\"%s\": [", name);
    for (int i = 0; i < count; i++) {
        if (i > 0) printf(", ");
        if (isfinite(values[i])) printf("%.17g", (double)values[i]);
        else printf("null");
    }
    printf("], ");
}

#ifdef TEB_MODEL_QUANTILES_SIZE
static void print_band(const teb_model_output *step) {
    static const teb_model_real levels[] = TEB_MODEL_QUANTILE_LEVELS;
    print_field("quantiles", step->quantiles, TEB_MODEL_QUANTILES_SIZE);
    print_field("quantile_levels", levels, TEB_MODEL_QUANTILE_COUNT);
}
#endif

#ifdef TEB_MODEL_ALARMS_SIZE
static void print_string(const char *text) {
    putchar('"');
    for (; *text; text++) {
        if (*text == '"' || *text == '\\' || (unsigned char)*text < ' ') printf("\\u%04x", *text);
        else putchar(*text);
    }
    putchar('"');
}

/* The column that is most to blame among those that are named, or -1 if there is none. */
static int most_to_blame(const bool *is_named, const teb_model_real *blame) {
    int worst = -1;
    for (int i = 0; i < TEB_MODEL_WATCHED_COUNT; i++) {
        if (is_named[i] && (worst < 0 || blame[i] > blame[worst])) worst = i;
    }
    return worst;
}

/* The most to blame comes first. A column in two roles is printed once. */
static void print_columns(const bool *is_named, const teb_model_real *blame) {
    static const char *const columns[] = TEB_MODEL_WATCHED_COLUMNS;
    bool is_left[TEB_MODEL_WATCHED_COUNT];
    int worst, printed = 0;
    memcpy(is_left, is_named, sizeof is_left);
    while ((worst = most_to_blame(is_left, blame)) >= 0) {
        if (printed++) printf(", ");
        print_string(columns[worst]);
        for (int i = 0; i < TEB_MODEL_WATCHED_COUNT; i++) {
            if (strcmp(columns[i], columns[worst]) == 0) is_left[i] = false;
        }
    }
}

static void print_alarms(const teb_model_output *step) {
    static const char *const names[] = TEB_MODEL_ALARM_NAMES;
    int printed = 0;
    printf("\"alarms_by_name\": {");
    for (int alarm = 0; alarm < TEB_MODEL_ALARM_COUNT; alarm++) {
        const bool *is_named = &step->alarms[alarm * TEB_MODEL_WATCHED_COUNT];
        const teb_model_real *blame = &step->blame[alarm * TEB_MODEL_WATCHED_COUNT];
        if (most_to_blame(is_named, blame) < 0) continue;
        printf("%s\"%s\": [", printed++ ? ", " : "", names[alarm]);
        print_columns(is_named, blame);
        printf("]");
    }
    printf("}, ");
}
#endif

int main(void) {
    static teb_model_state state;
    static teb_model_input tick;
    static teb_model_output step;

    teb_model_reset(&state);
    while (scanf(" ") != EOF && !feof(stdin)) { /* this skips blank lines */
        if (!read_tick(&tick)) {
            fprintf(stderr, "Each line must hold %zu numbers. A missing value is nan.\n",
                    sizeof tick / sizeof(teb_model_real));
            return 1;
        }
        teb_model_step(&state, &tick, &step);
        printf("{");
        print_field("prediction", step.prediction, TEB_MODEL_PREDICTION_SIZE);
        print_field("scale", step.scale, TEB_MODEL_SCALE_SIZE);
        print_field("baseline", step.baseline, TEB_MODEL_BASELINE_SIZE);
        print_field("kl", &step.kl, 1);
        print_field("gain", &step.gain, 1);
#ifdef TEB_MODEL_DISTRIBUTION_SIZE
        print_field("distribution", step.distribution, TEB_MODEL_DISTRIBUTION_SIZE);
        print_field("last_distribution", step.last_distribution, TEB_MODEL_LAST_DISTRIBUTION_SIZE);
#endif
#ifdef TEB_MODEL_HAS_EXPECTED_GAIN
        print_field("expected_gain", &step.expected_gain, 1);
#endif
#ifdef TEB_MODEL_HAS_SURPRISE
        print_field("surprise", &step.surprise, 1);
#endif
#ifdef TEB_MODEL_GAIN_BY_SOURCE_SIZE
        print_field("gain_by_source", step.gain_by_source, TEB_MODEL_GAIN_BY_SOURCE_SIZE);
#endif
#ifdef TEB_MODEL_QUANTILES_SIZE
        print_band(&step);
#endif
#ifdef TEB_MODEL_ALARMS_SIZE
        print_alarms(&step);
#endif
        printf("\"ready\": [%s]}\n", step.ready ? "true" : "false");
        fflush(stdout);
    }
    return ferror(stdin) ? 1 : 0;
}
