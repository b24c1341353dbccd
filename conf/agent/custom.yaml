# A Learner of your own: agent=custom agent._target_=my_package.MyClass +agent.argument=1
_target_: ???
