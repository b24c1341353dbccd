defaults:
  - kgp_rl
  - override hydra/job_logging: none
  - _self_

hydra:
  # The run writes its own config.json once the folder is its own, so Hydra must write nothing.
  output_subdir: null
  job: {name: kgp-rl, chdir: false}
  callbacks:
    orderly_sweeps: {_target_: kgp_rl.cli.run.OrderlySweeps}
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}_${oc.env:KGP_RL_RUN_ID}
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}_${oc.env:KGP_RL_RUN_ID}
    subdir: ${hydra.job.num}
  help:
    app_name: kgp-rl
    template: |
      kgp-rl: Gaussian-process reinforcement learning.

      Examples:
        kgp-rl                                           KOVI-Proj on the double-well
        kgp-rl env=gridworld agent=kovi0 kernel=rbf beta=constant seed=3 episodes=200
        kgp-rl experiment=paper_gridworld                a paper's settings, any value learner
        kgp-rl env=gym env.id=MountainCar-v0 episodes=30
        kgp-rl env=swing_up agent=auto episodes=8        the agent for a plant of your own
        kgp-rl env=gym env.id=my_module:MyPlant-v0 agent=auto env.horizon=100 +env.kwargs.mass=2
        kgp-rl env=gym env.id=CartPole-v1 data=log.csv episodes=0
        kgp-rl -m agent=kovi_proj,kovi0 seed='range(10)' hydra/launcher=joblib
        kgp-rl resume=RUN episodes=200                   a run, or a whole sweep
        kgp-rl-report RUNS...
        kgp-rl-eval RUN --episodes 50
        kgp-rl-export RUN loop.c                         or policy.onnx

      Groups:
      $APP_CONFIG_GROUPS
      Options, each of which can be set as key=value:
      $CONFIG
      Hydra's own flags: kgp-rl --hydra-help
