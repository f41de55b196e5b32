"""From a recording to a trained head: the steps that several commands share."""
