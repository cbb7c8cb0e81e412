"""From a raw table of numbers, categories and gaps to a tuned, calibrated, saved classifier. It needs pandas.

The table is generated: several visits by each customer. Replace `make_visits` with your own DataFrame.
"""

import joblib
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupShuffleSplit

from closs import TabularMCL


def make_visits(customers, visits):
    """What a visit spends depends on age by a curve, and on the channel only together with income."""
    rng = np.random.default_rng(0)
    customer = np.repeat(np.arange(customers), visits)
    age, income = rng.uniform(18, 80, customers)[customer], rng.normal(40_000, 9000, customers)[customer]
    channel = rng.choice(["web", "shop", "phone"], len(customer))
    interest = 1 - ((age - 45) / 18) ** 2 + np.where(channel == "shop", 1, -1) * (income - 40_000) / 9000
    spend = pd.cut(interest + rng.normal(0, 0.4, len(customer)), [-np.inf, -0.7, 0.7, np.inf], labels=False)
    table = pd.DataFrame({"customer": customer, "age": age, "income": income, "channel": channel})
    table.loc[rng.random(len(table)) < 0.05, "income"] = np.nan
    return table.assign(spend=np.array(["$0-$5", "$5-$10", "over $10"])[spend])


table = make_visits(800, 3)
# A customer's visits are alike, so each customer stays on one side of every split.
train, test = (table.iloc[rows] for rows in next(GroupShuffleSplit(random_state=0).split(table, groups=table.customer)))
features = ["age", "income", "channel"]

model = TabularMCL().fit(train[features], train.spend, groups=train.customer)
for name, importance in zip(features, model.feature_importances_, strict=True):
    print(f"importance of {name}: {importance:.2f}")

probabilities = model.predict_proba(test[features])
print(f"accuracy: {model.score(test[features], test.spend):.3f}")
print(f"mean confidence: {probabilities.max(axis=1).mean():.3f}")
print(f"log loss: {log_loss(test.spend, probabilities):.3f}")

joblib.dump(model, "spend.joblib")
loaded = joblib.load("spend.joblib")
print("new visit:", loaded.predict(pd.DataFrame({"age": [45], "income": [55_000], "channel": ["shop"]}))[0])
