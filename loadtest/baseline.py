"""What a Python team would write: a FastAPI route that runs a GrowthBook experiment, and logs nothing."""

from fastapi import FastAPI
from growthbook import Experiment, GrowthBook

app = FastAPI()


@app.get("/assign")
async def assign(experiment: str, user_id: str) -> dict[str, object]:
    result = GrowthBook(attributes={"id": user_id}).run(Experiment(key=experiment, variations=["a", "b"]))
    return {"experiment": experiment, "user_id": user_id, "variant": result.value}
