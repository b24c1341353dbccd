# A class of your own: value_kernel=custom value_kernel._target_=my_package.MyClass +value_kernel.argument=1
_target_: ???
