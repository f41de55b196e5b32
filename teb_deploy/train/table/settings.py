"""The tuned numbers of table training, each with its reason.

They were chosen on simulated processes, and on the first four fifths of thirty real series.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class TableSettings:
    # The lags.
    recent_lags: int = 8
    """Fewer are read only in a very wide or short table. The running means cover older ones."""
    most_lags: int = 32
    most_terms: int = 512
    """Lags, and lags times columns, past which the networks overfit and the regression is slow."""
    false_lag_chance: float = 0.005
    """Half the verdict's level, since a lag that is found by luck can pass for a link."""
    most_seasons: int = 2
    """A day and a week."""
    negligible_gain: float = 0.003
    """Nats a step that are not worth a longer history."""
    search_rows: int = 20_000
    search_targets: int = 4
    """More do not change what the search finds, and only slow it."""

    # The examples.
    most_numbers: int = 25_000_000
    """Rows times features. It bounds the memory, and still gives every step fresh rows."""
    blank_share: float = 0.03
    restart_share: float = 0.02
    damaged_share: float = 0.08
    """One copy of the rows has blanks, and one has restarts. This much of each is enough for the
    networks to learn the mask, and too little to cost a clean record anything."""
    unnamed_share: float = 0.33
    """The general forecast has more to learn than any named one, and must not starve those."""

    # How columns are read.
    smooth_correlation: float = 0.75
    """Lags that correlate more than this are read as steps, which are less alike."""
    series_for_drift: int = 15
    rows_for_drift: int = 100
    """Drift is judged by a vote of the longest series that have enough rows to show any."""
    least_sizing_slope: float = 0.15
    """Below this, a window says too little about its series' size to be worth the noise it adds."""
    usual_sizes: tuple[float, float] = (0.01, 0.95)
    """The quantiles of window sizes within which the networks have seen enough to interpolate."""
    least_feature_spread: float = 0.02
    """A prior's float32 feature must vary by this share of its size, or scaling it would magnify
    its rounding past what the export check allows."""

    level_block: int = 28
    fewest_level_blocks: int = 5
    """A column's level is judged in blocks of whole weeks, and a line needs a few of those."""
    trend_correlation: float = 0.85
    """Of those levels with time. One year of a yearly cycle stays under it, at any phase."""
    least_proportion: float = 0.6
    """The power of the level with which steps must grow. Poisson's noise alone gives 0.5."""
    least_level_share: float = 0.02
    """Of a low value in training. A column that shrinks further than this keeps its unit."""

    # Values that are not believed.
    bound_margin: float = 0.25
    """In deviations. A sensor at rest may read just below zero."""
    leeway: float = 1.75
    """A wild value lies this many times as far out as any in training: six deviations, for a normal
    column."""
    leeway_rows: float = 500.0
    longest_tail: float = 8.0
    """A few rows of a long-tailed column have not seen a real extreme, and so get more leeway."""
    rows_per_wild_value: int = 2000
    """So few of the training values may be wild themselves, and do not count as the furthest."""
    changes_for_wildness: int = 30
    """A column that changed less often has not shown how far it goes, and is always believed."""
    most_wild_steps: float = 300.0
    """In usual steps. A wild value widens a band by about this at most, which keeps it finite."""
    least_blank_widening: float = 0.25
    """Of the variance that a guess adds. Networks that widen for a blank cannot tell a wild one."""

    # The narrowest forecast.
    floor_per_resolution: float = 0.25
    """About the deviation of a rounding error, 1/√12 of the data's resolution."""
    floor: float = 0.001
    """In usual steps. It bounds what rounding in the exported file can do to `gain`."""
    repeated_share: float = 0.05
    repeated_floor: float = 0.05
    """The floor where more than `repeated_share` of the values repeat exactly. Two networks would
    otherwise differ by how sharp each has made that one peak."""

    # The regression, and the length of its error.
    regression_rows: tuple[int, int] = (2000, 10_000)
    regression_work: float = 2e9
    """Rows times targets times terms squared: about a second. Past the most, it has converged."""
    terms_kept: int = 48
    """For each lead and target. Keeping all forecast no better."""
    caution: float = 4.0
    """A term must show two standard errors to count. Real rows are less independent than the
    evidence assumes, and without this a short record's forecasts were 8% worse."""
    caution_for_below: float = 0.2
    """The share of that which applies to giving back the move of the stage below. That is one term,
    and whatever is wrongly kept of it blurs a sharp forecast."""
    bends: tuple[float, ...] = (-1.5, -0.75, 0.0, 0.75, 1.5)
    """They overlap, and span nineteen in twenty of a normal target's values."""
    pooling: float = 0.2
    """How far a term's penalty leans toward that of all, which spares many small true effects."""
    term_margin: float = 0.5
    """In its own ranges, how far past its training values a term is followed. A record flood stays
    on the line, and a counter that hardly moved in training does not run away."""
    power_rows: float = 10.0
    """The rows' worth of evidence behind the belief that errors grow in proportion to steps."""
    least_length: float = 1e-4
    """In usual steps. A perfect linear forecast must not leave a length of zero."""

    # The networks. Twice these sizes forecast no better, and a step would pay for them.
    width: int = 32
    most_width: int = 96
    latent: int = 8
    most_latent: int = 64
    beta: float = 30.0
    """It keeps 98% of a link of 0.01 nats. A larger one only inflates `kl`."""
    least_sure_beta: float = 1.0
    """The paper's own value. A smaller one would hide even a sizeable link."""

    # Their training.
    steps: int = 300
    reference_rows: int = 3000
    step_factors: tuple[float, float] = (0.35, 4.0)
    """Steps grow with √rows, within these bounds. More overfit a short record."""
    prior_share: float = 0.5
    """A new prior takes this share of the steps, since its control goes on from it. The control
    takes them all, or the head would be credited with finishing its work."""
    batch_per_root_row: float = 1.65
    batch_sizes: tuple[int, int] = (64, 128)
    """A batch grows with √rows as the steps do, so each row is seen about equally often. With the
    most on 2,000 rows, overfitting hid a link of 0.008 nats. With the least on long records, real
    series were forecast nearly 1% worse."""
    least_batch_size: int = 16
    leads_per_step: int = 4
    forecasts_per_step: int = 2048
    """Smaller batches are hardly cheaper on a CPU. Many targets shrink one, to keep the last."""
    batches: tuple[int, int] = (40, 400)
    """How many are prepared, and then used in turn: enough to vary the leads, and to fit memory."""
    weight_power: float = 0.6
    """A forecast weighs as its deviation to this power. At 0, a river's RMSE was 7% larger, and
    past 1 the quantiles suffer."""
    learning_rate: float = 0.02
    weight_decay: float = 0.05
    input_penalty: float = 0.1
    """Over √rows, on the size of each input's weights. It keeps idle inputs from blurring a sharp
    forecast. Three times as much cost real series 0.3%."""
    decay_rows: float = 200.0
    """This, over the number of rows, is added to the decay."""

    # What each member settles by the others' scores on its training rows.
    prune_at: tuple[float, ...] = (0.3, 0.55)
    prunings: tuple[float, ...] = (0.0, 0.1, 0.17, 0.25, 0.35, 0.5)
    """At those shares of the steps, inputs may be dropped whose weights are under one of these
    shares of the largest. Without that, ten columns of noise cost a link a quarter of its gain."""
    departures: tuple[float, ...] = (0.0, 0.3, 0.5, 0.7, 0.85, 1.0)
    """The share of the way to its trained weights that a network keeps. This takes the place of
    stopping early, and does as well."""
    widenings: tuple[float, ...] = (-0.3, -0.15, -0.07, 0.0, 0.07, 0.15, 0.25, 0.4, 0.7)
    """Of the spread's logarithm. They reach further up, since training errs on the sure side."""
    judged_forecasts: int = 3000
    """Of each fold, for these choices."""

    # The forecast without one source.
    stand_in_rows: int = 4000
    """About ten for each term of the most sources that are told apart."""
    stand_in_penalties: tuple[float, ...] = (1e-4, 0.01, 0.3)
    """They range from a source that nearly repeats another to one in a short, wide table."""
    shares: tuple[float, ...] = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0)
    """Of the control's spread and shape. The network mends what lies between two of these."""
    fewest_share_rows: int = 200
    """On which those are chosen, however many targets a row has."""
    least_draw_weight: float = 1e-3
    """Of a source that the head ignores, so that one can be drawn even if it ignores them all."""
    left_out_share: float = 0.5
    """Of the steps. Its network starts near the answer."""


TABLES = TableSettings()
