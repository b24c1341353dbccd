# Any Gymnasium task: env=gym env.id=CartPole-v1, or env.id=my_module:MyPlant-v0
id: null
