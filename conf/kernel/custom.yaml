# A class of your own: kernel=custom kernel._target_=my_package.MyClass +kernel.argument=1
_target_: ???
