"""Where each file of targets puts them."""

TARGETS = {}


def target(*seeds):
    def register(function):
        TARGETS[function.__name__] = function, seeds
        return function

    return register
