name: dayfly-@INSTALLATION@
runtime: python
