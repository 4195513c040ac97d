"""The draws of format-spec.md, for tests that hand them to torchvision."""

from imagery import cache_of, each, gap

from rowmap import transforms as T

SEED, WORD, GOLDEN = 7, 2**64, 0x9E3779B97F4A7C15


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB % WORD
    return x ^ x >> 31


class Draws:
    """The stream of one transform at one position of the first epoch."""

    def __init__(self, position, place=0, key=None):
        self.state = mix(7)
        for word in key or (SEED, 0, position, place):
            self.state = mix((self.state + GOLDEN) % WORD ^ word)

    def inner(self):
        """The stream of a step that this one holds."""
        return Draws(None, key=[self.next()])

    def next(self):
        self.state = (self.state + GOLDEN) % WORD
        return mix(self.state)

    def up_to(self, most):
        return self.next() * (most + 1) >> 64

    def uniform(self, least=0.0, most=1.0):
        return least + (most - least) * ((self.next() >> 11) / 2**53)


def worst(images, steps, reference):
    """The largest gap between `steps` and `reference(image, position)` on any image."""
    dataset, decoded = images
    ours = each(dataset, *steps, T.ChannelsFirst(), seed=SEED)
    return max(gap(ours[at], reference(image, at).numpy()) for at, image in enumerate(decoded))


def loaded(files, path):
    import torch

    dataset = cache_of(files, path)
    return dataset, [torch.from_numpy(it) for it in each(dataset, T.ChannelsFirst())]
