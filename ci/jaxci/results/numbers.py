"""The numbers in a record. One that is out of these bounds is refused when the record is read."""

from typing import Annotated

from msgspec import Meta

MAX_SECONDS = 1e9
# A clock can be set back during a test.
Seconds = Annotated[float, Meta(ge=-MAX_SECONDS, le=MAX_SECONDS)]
Count = Annotated[int, Meta(ge=0, le=1 << 53)]
StepNumber = Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
