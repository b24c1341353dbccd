# A class of your own: beta=custom beta._target_=my_package.MyClass +beta.argument=1
_target_: ???
