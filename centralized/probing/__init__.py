"""Private classifiers on frozen features: DP-SGD, DP-SGLD, DP-DFA and PATE."""
