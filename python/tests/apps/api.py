"""The same through FastAPI's dependencies, plain and async."""

from fastapi import Depends, FastAPI
from work import LOCKS, alone

app = FastAPI()


def held_by_a_job(kind: str):
    with LOCKS[kind]:
        yield


async def held_by_the_task(kind: str):
    async with LOCKS[kind]:
        yield


app.get("/plain/{kind}", dependencies=[Depends(held_by_a_job)])(alone)
app.get("/async/{kind}", dependencies=[Depends(held_by_the_task)])(alone)
