#!/usr/bin/env bash
# Trains river-head, river-prior, or both. Usage: registry/train_rivers.sh rivers.csv [head|both]
# The table has the columns Date, site, Ptot and Qmmd; docs/priors.md says where it comes from.
#
# Lock files and stored heads name these by digest. Before replacing one that has been released,
# copy its folder into registry/earlier/, under any name.
set -euo pipefail
data=$1
wanted=${2:-head}
if [[ $wanted != head && $wanted != both ]]; then
    echo "Usage: $0 rivers.csv [head|both]" >&2
    exit 2
fi
registry=$(dirname "$0")
credit="Daily rows of twelve French catchments, 1999 to 2018, from INRAE's CAMELS-FR by way of \
airGRdatasets, under CC BY 4.0."
limits="It does not help with hourly rows or with other quantities, and it has seen no \
river outside France. With many years of a river's own rows, it adds little."

# The old head goes first, or the new one would start from it.
rm -rf "$registry/river-head"
if [[ $wanted == both ]]; then
    teb-deploy train-prior "$data" --by site --target Qmmd --licence cc-by-4.0 \
        --about "$credit It helps to forecast a river's daily flow, in any unit, from a year or two \
of rows. $limits" --force -o "$registry/river-prior"
fi
teb-deploy train-head "$data" --by site --source Ptot --prior river-prior --licence cc-by-4.0 \
    --about "$credit It holds how rain becomes flow, and a fit with river-prior starts from it. \
Left untouched, it can lose to persistence on a slow or snow-fed river. $limits" \
    -o "$registry/river-head"
