"""The made-up provider and traffic behind `wiretape demo`."""
