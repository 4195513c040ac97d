"""Steps on whole batches, for a loader's `apply`."""


class MixUp: ...


class CutMix: ...
