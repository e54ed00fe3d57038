"""Online traffic allocation: splits, staged ramps, holdouts and Thompson sampling."""
