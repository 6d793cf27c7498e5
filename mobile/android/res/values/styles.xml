<?xml version="1.0" encoding="utf-8"?>
<resources>
  <style name="App" parent="@android:style/Theme.DeviceDefault.DayNight">
    <item name="android:windowActionBar">false</item>
    <item name="android:windowNoTitle">true</item>
    <item name="android:windowBackground">@color/page</item>
    <item name="android:colorAccent">@color/accent</item>
    <item name="android:statusBarColor">@android:color/transparent</item>
    <item name="android:navigationBarColor">@android:color/transparent</item>
    <item name="android:windowLightStatusBar">@bool/is_light</item>
    <item name="android:windowLightNavigationBar">@bool/is_light</item>
    <item name="android:windowLayoutInDisplayCutoutMode">always</item>
  </style>

  <style name="Text" parent="">
    <item name="android:layout_width">match_parent</item>
    <item name="android:layout_height">wrap_content</item>
    <item name="android:textAlignment">viewStart</item>
    <item name="android:textColor">@color/text</item>
    <item name="android:textSize">17sp</item>
  </style>

  <style name="Text.Quiet">
    <item name="android:lineSpacingMultiplier">1.1</item>
    <item name="android:textColor">@color/quiet</item>
    <item name="android:textSize">14sp</item>
  </style>

  <style name="Control" parent="">
    <item name="android:layout_width">wrap_content</item>
    <item name="android:layout_height">wrap_content</item>
    <item name="android:layout_marginStart">12dp</item>
  </style>
</resources>
