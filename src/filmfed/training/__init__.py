"""What both engines share: the loop, private means, the closed-form head and searches."""
